"""Readers that convert users' files and arrays to DataFrames and validated vectors."""
