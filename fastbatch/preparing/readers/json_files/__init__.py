"""The readers of JSON Lines and of other JSON files."""
