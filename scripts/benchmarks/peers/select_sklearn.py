"""Selects the top terms with scikit-learn and rjieba. The third argument is chi, ig or ngrams."""

import sys
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import extract_ngrams, get_path_arguments, is_term, read_corpus, tokenize_text
from counting import count_terms
from sklearn.feature_selection import chi2, mutual_info_classif

corpus, output_path = get_path_arguments()
labels, texts = read_corpus(corpus)
analyzer: Any = {"chi": tokenize_text, "ig": str.split, "ngrams": extract_ngrams}[sys.argv[3]]
counts, vocabulary = count_terms(texts, analyzer)
presence_matrix = counts.sign()
scores = (
    mutual_info_classif(presence_matrix, labels, n_jobs=-1) if sys.argv[3] == "ig" else chi2(presence_matrix, labels)[0]
)
top_terms = vocabulary[np.argsort(-scores)[:2000]]
pq.write_table(pa.table({"term": list(filter(is_term, top_terms))[:1000]}), output_path)
