"""Array conversions, errors, option declarations, progress reporting and size thresholds."""
