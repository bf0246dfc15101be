"""Selects the top terms of English text by chi-square, with polars."""

import polars as pl
from common import get_path_arguments, list_parquet_files

corpus, output_path = get_path_arguments()
documents = pl.scan_parquet(list_parquet_files(corpus))
class_sizes = documents.group_by("label").agg(size=pl.len().cast(pl.Float64))
terms = pl.col("text").str.to_lowercase().str.extract_all(r"\w+").list.unique()
counts = (
    documents.select("label", term=terms).explode("term").group_by("term", "label").agg(a=pl.len().cast(pl.Float64))
)
a, df, size, n = map(pl.col, ("a", "df", "size", "n"))
chi_square = n * (a * n - df * size) ** 2 / (df * (n - df) * size * (n - size)).clip(1)
table = (
    counts.with_columns(df=a.sum().over("term")).join(class_sizes.with_columns(n=size.sum()), "label").filter(df >= 2)
)
table.group_by("term").agg(chi=chi_square.max()).top_k(1000, by="chi").collect(engine="streaming").write_parquet(
    output_path
)
