"""Builds the manifest findings of an evaluation, including the train command for its best setting."""

import math
import shlex
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.stats import CorpusStats
from fs_spark.feature_selection.options import DEFAULT_MIN_DF
from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.models.intervals import SIGNIFICANCE_LEVEL
from fs_spark.runs.estimates import format_estimate, format_p_value
from fs_spark.runs.model_findings import add_metrics
from fs_spark.runs.selection_findings import JobResult
from fs_spark.scores import SCORES
from fs_spark.training.cross_validation import Mistakes
from fs_spark.training.grid_results import DEFAULT_PIPELINE, Candidate, Evaluation
from fs_spark.training.grid_search import ComparisonOptions
from fs_spark.utils.options import Options, format_arguments
from fs_spark.vectorization.options import ProjectionOptions


def describe_evaluation(evaluation: Evaluation, mistakes: Mistakes, option_groups: Iterable[Options]) -> JobResult:
    """Build the result of evaluate. The train job must accept all of `option_groups` too."""
    recommended, best, summary = evaluation.recommended, evaluation.best, evaluation.summary
    description = _describe_candidate(recommended)
    if summary[recommended]["p_value"] < SIGNIFICANCE_LEVEL:
        loss = -100 * summary[recommended]["difference"]
        description += f"; but all terms score {loss:.1f} points more, so try a larger -k"
    elif recommended != best:
        description += "; the smallest setting that is not significantly worse than the best"
    facts = {"recommended": description, "to train it": _format_train_command(recommended, option_groups)}
    if recommended != best:
        facts["best"] = f"macro-F1 {format_estimate(summary[best], 'macro_f1')} with {_describe_candidate(best)}"
    if default_rows := [row for candidate, row in summary.items() if candidate.method == DEFAULT_PIPELINE]:
        default_row = max(default_rows, key=lambda row: row["macro_f1"])
        facts["recipe"] = f"macro-F1 {format_estimate(default_row, 'macro_f1')} with the default pipeline"
    if evaluation.is_on_dev:
        facts["splits"] = (
            "the settings are compared on the dev rows, and the recommended one is tested on the test rows"
        )
    findings: dict[str, Any] = {"recommended": summary[recommended], "facts": facts}
    findings |= {"grids": [_build_grid(evaluation)], "settings": list(summary.values())}
    stats = evaluation.stats
    findings = add_metrics(
        findings, mistakes.evaluation_counts, sorted(stats.classes), stats.multi_labelled > 0, SeenTexts()
    )
    note = f"The table of mistakes has the most doubtful {len(mistakes.table):,} of {mistakes.total_count:,}."
    return JobResult(stats, findings, [note] if mistakes.total_count > len(mistakes.table) else [])


def describe_clusterings(results: pa.Table, stats: CorpusStats) -> JobResult:
    """Report a best clustering only if there are labels, because fewer terms always increase cohesiveness."""
    rows = results.to_pylist()
    metrics = {"cohesiveness": "cohesiveness"}  # column -> heading
    facts = {}
    if not results["f_measure"].null_count:
        metrics |= {"f_measure": "F", "nmi": "NMI"}
        best = max(rows, key=lambda row: row["f_measure"])
        facts["best"] = f"F {best['f_measure']:.3f}, by {best['method']} with {best['k']:,} terms"
    formats = {"method": "", "algorithm": "", "k": ",", "share": ".0%", "featureless": ","}
    formats |= dict.fromkeys(metrics, ".3f")
    headings = ["method", "algorithm", "terms", "share", "with no term", *metrics.values()]
    cells = [[format(row[column], spec) for column, spec in formats.items()] for row in rows]
    grid = {"heading": headings, "rows": cells, "numbers": list(range(2, len(headings)))}
    return JobResult(stats, {"facts": facts, "grids": [grid]})


def _describe_candidate(candidate: Candidate) -> str:
    method, k, weighting, classifier, cost = candidate
    cost_suffix = "" if cost is None else f", cost {cost:g}"
    if method == DEFAULT_PIPELINE:
        return f"the default pipeline{cost_suffix}"
    selection = "all terms" if k is None else f"{method}, k = {k:,}"
    return f"{selection}, {weighting}, {classifier}{cost_suffix}"


def _build_grid(evaluation: Evaluation) -> dict[str, Any]:
    """Sort the settings by macro-F1, since a terminal shows only the first rows. Omit the columns that are empty."""
    rows = sorted(evaluation.summary.values(), key=lambda row: (-row["macro_f1"], row["k"] or math.inf))
    columns = {name: [row[name] for row in rows] for name in ("method", "weighting", "classifier")}
    first_numeric_column = len(columns)
    for name, spec in (("cost", "g"), ("k", ",")):
        columns[name] = ["" if row[name] is None else format(row[name], spec) for row in rows]
    columns["dev macro-F1" if evaluation.is_on_dev else "macro-F1"] = [format_estimate(row, "macro_f1") for row in rows]
    columns["p-value"] = ["best", *(format_p_value(row["p_value"]) for row in rows[1:])]
    columns["stability"] = ["" if row["stability"] is None else f"{row['stability']:.2f}" for row in rows]
    columns[""] = ["recommended" if row["recommended"] else "" for row in rows]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    cells = list(map(list, zip(*columns.values(), strict=True)))
    return {"heading": list(columns), "rows": cells, "numbers": list(range(first_numeric_column, len(columns) - 1))}


def _format_train_command(candidate: Candidate, option_groups: Iterable[Options]) -> str:
    method, k, weighting, classifier, cost = candidate
    score, _, search = method.partition("+")
    model_options: dict[str, Any] = {"method": score, "k": k, "weighting": weighting, "classifier": classifier}
    options: dict[str, Any] = {"cost": cost}
    for group in option_groups:
        if isinstance(group, ComparisonOptions):
            model_options["aggregate"] = group.aggregate
            options |= {"min_df": group.min_df, "max_df": group.max_df}
            if method != DEFAULT_PIPELINE and SCORES[score].favors_rare:  # train would default to a higher min_df.
                options["min_df"] = group.min_df or DEFAULT_MIN_DF
        elif search or not isinstance(group, SearchOptions):
            (model_options if isinstance(group, ProjectionOptions) else options).update(group.get_non_defaults())
    options.pop("source_option", None)  # It often contains passwords.
    if method != DEFAULT_PIPELINE:
        options = model_options | options
        if not options.keys() & {"ngrams", "char_ngrams"}:
            options["ngrams"] = 1  # train would default to longer n-grams.
    inputs = [] if options.keys() & {"table", "sql"} else ["INPUT"]
    arguments = [word for name, value in options.items() if value is not None for word in format_arguments(name, value)]
    return shlex.join(["fs-spark", "train", *inputs, "--out", "MODEL", *arguments])
