"""Term weighting and projection: from the counts of selected terms to document vectors."""
