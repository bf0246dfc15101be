"""Fits, calibrates, cross-validates and compares classifiers."""
