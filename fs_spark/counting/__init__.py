"""The tokenized corpus, and additive term-class sums that are built per split, sharded and merged."""
