"""Tokenization: converts texts to term ids."""
