"""A corpus under construction: its lock, its shards, and the step that makes it appear."""
