"""Adapters to the training frameworks. Each imports its framework, and only when it is used."""
