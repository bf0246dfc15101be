"""Feature selection: rankings, cut-offs, groups and searches."""
