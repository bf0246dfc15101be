"""Run directories: a manifest, the term settings and Parquet tables, which are committed atomically."""
