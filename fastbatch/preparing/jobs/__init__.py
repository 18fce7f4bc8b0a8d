"""A job is the work that one call of `prepare` asks for. After a crash it takes another attempt."""
