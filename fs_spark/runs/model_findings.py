"""Builds the manifest findings of the vectorize, train, predict and cluster jobs."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.stats import CorpusStats
from fs_spark.feature_selection.feature_source import Features
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.models import metrics
from fs_spark.models.corpus_prediction import PredictionTotals
from fs_spark.models.evaluation import EvaluationCounts
from fs_spark.models.intervals import estimate_class_metrics, estimate_metrics
from fs_spark.models.model import Model
from fs_spark.runs.estimates import INTERVAL_LEGEND, format_estimate, get_main_metrics
from fs_spark.runs.selection_findings import JobResult, describe_selection, find_top_terms
from fs_spark.training.trainer import TrainResult
from fs_spark.training.vectorizer_trainer import VectorizerResult
from fs_spark.utils.errors import format_list
from fs_spark.vectorization.vectorizer import Encoder
from fs_spark.vectorization.weighting import WEIGHTINGS

if TYPE_CHECKING:
    from fs_spark.clustering.clusters import AssignmentTotals, ClusterResult

_MIN_UNSEEN_DOCUMENTS = 30


def describe_vectorizer(
    result: VectorizerResult, stats: CorpusStats, classes: Sequence[str], options: SelectionOptions, is_k_explicit: bool
) -> JobResult:
    findings, notes = _describe_features(result.features, options, is_k_explicit)
    encoder = result.vectorizer.encoder
    facts = {"vectors": _describe_encoder(encoder)}
    return JobResult(stats, findings | {"columns": encoder.width, "facts": facts, "class_order": classes}, notes)


def describe_training(result: TrainResult, options: SelectionOptions, is_k_explicit: bool) -> JobResult:
    findings, notes = _describe_features(result.features, options, is_k_explicit)
    model = result.model
    pipeline = f"{model.classifier} on {_describe_encoder(model.encoder)}"
    facts = {"model": f"{pipeline}, from {result.training_count:,} documents"}
    if result.estimate.held_out_count:
        facts["probabilities"] = f"calibrated on {result.estimate.held_out_count:,} held-out documents"
    else:
        facts["probabilities"] = "not to be trusted, as there are too few different texts to hold any out"
    findings |= {"facts": facts, "scoring": _export_scoring(model)}
    if result.threshold_metrics:
        (class_index, threshold), precision, recall = result.threshold_metrics
        label = model.classes[class_index]
        findings["threshold"] = {"label": label, "probability": threshold, "precision": precision, "recall": recall}
        performance = f"precision {precision:.1%}, recall {recall:.1%} in cross-validation"
        facts["threshold"] = f"{label} from a probability of {threshold:.3f}: {performance}"
    findings = _add_split_metrics(findings, result) if result.counts_by_split else _add_estimate(findings, result)
    return JobResult(result.stats, findings, notes)


def _export_scoring(model: Model) -> dict[str, Any]:
    """Return the parameters, other than the coefficients, that are needed to apply `model` in another language."""
    transformer = model.encoder.weight_transformer
    calibration = model.get_calibration()
    scoring: dict[str, Any] = {"local": transformer.weighting.local, "norm": transformer.weighting.norm}
    scoring["mean_length"] = transformer.mean_length
    if model.priors is not None:
        scoring["priors"] = dict(zip(model.classes, model.priors.tolist(), strict=True))
    if model.label_thresholds is not None:
        scoring["thresholds"] = dict(zip(model.classes, model.label_thresholds.tolist(), strict=True))
    scoring |= {"knots": calibration.knots.tolist(), "logits": calibration.logits.tolist()}
    offsets = zip(model.classes, calibration.offsets.tolist(), strict=True)
    return scoring | {"offsets": {label: offset for label, offset in offsets if offset}}


def _add_split_metrics(findings: Mapping[str, Any], result: TrainResult) -> dict[str, Any]:
    """Add the test split's metrics as the main ones. If there is also a dev split, add its metrics separately."""
    test_counts, *dev_counts = result.counts_by_split.values()
    findings = add_metrics(findings, test_counts, result.model.classes, result.model.multi_label, result.seen_texts)
    for counts in dev_counts:
        if counts.label_pairs:
            findings["dev_measures"] = values = _compute_metrics(counts)
            findings["facts"]["dev"] = _format_metrics(values, counts.label_pairs, result.model.multi_label)
    return findings


def _add_estimate(findings: Mapping[str, Any], result: TrainResult) -> dict[str, Any]:
    estimate = result.estimate
    if estimate.evaluation_counts:
        findings = add_metrics(
            findings, estimate.evaluation_counts, result.model.classes, result.model.multi_label, SeenTexts()
        )
        findings["measures"].pop("calibration_error")  # The calibration was fitted on the same documents.
        findings["estimate"] = {"training_documents": estimate.training_count}
        findings["facts"]["estimate"] = (
            f"those documents were held out from a second model, fitted on about {estimate.training_count:,} with no "
            "search; the saved model is usually a little more accurate"
        )
        return findings
    if not result.seen_texts.is_complete:
        reason = "the overlap is unknown, since the run of --features does not record which texts it saw"
    elif estimate.held_out_count:
        reason = "--features were selected with these documents' labels"
    else:
        reason = "there are too few different texts to hold any out"
    return {**findings, "facts": findings["facts"] | {"estimate": f"none: {reason}"}}


def has_enough_unseen(tested_count: int, seen_count: int) -> bool:
    """In a training corpus a few texts can be unseen by chance, and their metrics would be noise."""
    return tested_count > 0 and tested_count >= min(seen_count, _MIN_UNSEEN_DOCUMENTS)


def describe_overlap(
    findings: dict[str, Any], tested_count: int, seen_count: int, seen_texts: SeenTexts
) -> dict[str, Any]:
    """Return `findings` with the overlap of the labelled documents and `seen_texts`, unless there is none."""
    if seen_texts.is_complete and not seen_count:
        return findings
    parts = []
    if seen_count:
        labeled_count = seen_count + tested_count
        subject = f"{seen_count:,} of the {labeled_count:,} labelled documents ({seen_count / labeled_count:.1%})"
        parts.append(f"{subject} have texts that were seen in fitting, and are not tested")
    if false_positive_rate := seen_texts.false_positive_rate:
        parts.append(f"that includes about {false_positive_rate:.2%} of the unseen texts, at random")
    if not seen_texts.is_complete:
        parts.append("unknown: an earlier run does not record which texts it saw, so these metrics may be too high")
    overlap = {"documents": seen_count, "is_known": seen_texts.is_complete}
    return findings | {"facts": findings["facts"] | {"overlap": "; ".join(parts)}, "overlap": overlap}


def describe_predictions(
    totals: PredictionTotals, model: Model | None, seen_texts: SeenTexts, training_findings: Mapping[str, Any]
) -> JobResult:
    """Build the result of predict. `model` is None for a clustering, whose predictions have no true labels."""
    stats, predicted_stats, counts = totals
    sizes = format_list((f"{label}: {size:,}" for label, size in predicted_stats.classes.most_common()), 8)
    findings: dict[str, Any] = {"facts": {"predicted": sizes}, "predicted": dict(predicted_stats.classes)}
    if model is None or not stats.classes:
        return JobResult(stats, findings)
    unknown_labels = sorted(stats.classes.keys() - set(model.classes))
    names = format_list(unknown_labels, 5)
    if len(unknown_labels) == len(stats.classes):
        return JobResult(stats, findings, [f"Nothing was measured, as the model knows none of the labels ({names})."])
    findings = add_metrics(findings, counts, model.classes, model.multi_label, seen_texts)
    if "measures" not in findings and (training_metrics := training_findings["facts"].get("tested")):
        findings["facts"]["held out in training"] = training_metrics
    note = f"The model was not trained on these labels, so their documents count as wrong: {names}."
    return JobResult(stats, findings, [note] if unknown_labels else [])


def describe_clusters(result: "ClusterResult", totals: "AssignmentTotals") -> JobResult:
    values = result.compute_metrics(totals)
    facts = {"measures": "cohesiveness {cohesiveness:.3f}, Davies-Bouldin {davies_bouldin:.2f}".format(**values)}
    if totals.label_pairs:
        facts["against labels"] = "purity {purity:.1%}, F-measure {f_measure:.1%}, NMI {nmi:.1%}".format(**values)
    findings = {
        "clusters": {str(index): round(size) for index, size in enumerate(result.sums.sizes)},
        "cluster_names": {str(index): name for index, name in enumerate(result.names)},
        "measures": {name: value if math.isfinite(value) else None for name, value in values.items()},
    }
    return JobResult(totals.stats, findings | {"facts": facts, "top_terms": find_top_terms(result.tables["terms"])})


def add_metrics(
    base: Mapping[str, Any], counts: EvaluationCounts, classes: Sequence[str], multi_label: bool, seen_texts: SeenTexts
) -> dict[str, Any]:
    """Copy the findings in `base`, and add the metrics of any unseen documents and the overlap with `seen_texts`."""
    facts = dict(base.get("facts", {}))
    findings = {**base, "facts": facts}
    pairs = counts.label_pairs
    if has_enough_unseen(pairs.total(), counts.seen_count):
        findings["measures"] = _compute_metrics(counts)
        findings["tested_documents"] = pairs.total()
        facts["tested"] = _format_metrics(findings["measures"], pairs, multi_label)
        findings |= {"per_class": estimate_class_metrics(pairs), "confusion": metrics.compute_confusion_matrix(pairs)}
        if counts.histograms:
            findings["precision_recall"] = counts.histograms.compute_pr_curves(classes)
    return describe_overlap(findings, pairs.total(), counts.seen_count, seen_texts)


def _compute_metrics(counts: EvaluationCounts) -> dict[str, float]:
    values = estimate_metrics(counts.label_pairs)
    return values | (counts.histograms.compute_metrics(counts.label_pairs.total()) if counts.histograms else {})


def _format_metrics(values: Mapping[str, float], pairs: metrics.LabelPairs, multi_label: bool) -> str:
    titles = get_main_metrics(multi_label or metrics.is_multi_label(pairs))
    parts = [f"{title} {format_estimate(values, name)}" for name, title in titles.items()]
    if "auc" in values:
        parts.append(f"AUC {values['auc']:.3f}")
    return f"{', '.join(parts)} on {pairs.total():,} documents; {INTERVAL_LEGEND}"


def _describe_features(
    features: Features, options: SelectionOptions, is_k_explicit: bool
) -> tuple[dict[str, Any], Sequence[str]]:
    """Return the findings and notes. A default k gets no notes, because it often exceeds a small vocabulary."""
    table, selection = features.table, features.selection
    sizes = {table["method"][0].as_py(): len(table)}
    if selection is None:
        return {"top_terms": find_top_terms(table), "features": sizes}, []
    result = describe_selection(selection, options)
    return {**result.findings, "features": sizes}, result.notes if is_k_explicit else []


def _describe_encoder(encoder: Encoder) -> str:
    names = {weighting: name for name, weighting in WEIGHTINGS.items()}
    weighting = encoder.weight_transformer.weighting
    projection = f", {encoder.projection} of {len(encoder.keys):,} terms" if encoder.projection else ""
    return f"{encoder.width:,} columns, {names.get(weighting) or ':'.join(weighting)} weights{projection}"
