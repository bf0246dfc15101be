"""Infers, once on the driver, an input's layout, dialect, header and column roles."""
