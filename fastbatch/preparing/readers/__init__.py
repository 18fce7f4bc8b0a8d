"""Streaming readers: any supported file, as chunks of records in Arrow arrays."""
