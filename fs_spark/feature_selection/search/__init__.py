"""Subset searches, which select k terms from a pool of a filter's best terms."""
