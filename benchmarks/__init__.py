"""Measures fastbatch beside its peers: `python -m benchmarks --help`."""
