"""Finds files of records, on disk or behind URLs, and reads them in chunks.

`finding.find_files` turns paths, folders, globs and URLs into files, and `reading.read_file` gives
the chunks of one. Nothing here knows what the fields mean or what will be made of them.
"""
