"""The inputs of `prepare`, read as chunks of checked fields and turned into a corpus's columns."""
