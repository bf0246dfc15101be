"""Decides which rows of a corpus are kept."""
