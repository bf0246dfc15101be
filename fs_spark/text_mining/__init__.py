"""Keywords, new words and example passages."""
