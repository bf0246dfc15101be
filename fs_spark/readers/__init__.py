"""Reads files, tables and DataFrames as batches of documents."""
