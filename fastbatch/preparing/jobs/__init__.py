"""A job is what one call of `prepare` asks for. It takes one attempt, or several after crashes."""
