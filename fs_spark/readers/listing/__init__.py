"""Expands paths and globs to input files."""
