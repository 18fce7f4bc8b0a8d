"""The stored formats: fastbatch's own manifest and shards, and Megatron's pair of files."""
