"""Batches of documents, their labels and their statistics: the output of the readers."""
