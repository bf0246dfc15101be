"""Clustering with feature selection: the clusters are used as classes, so the usual counts and scores apply."""
