"""Classifiers, k-means and their metrics."""
