"""The plain names and definitions of the methods and metrics that a page names."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fs_spark.clustering.algorithms import ALGORITHMS
from fs_spark.feature_selection.search.registry import SEARCHES
from fs_spark.models.classifiers import CLASSIFIERS
from fs_spark.report.run_description import Manifest
from fs_spark.scores import SCORES
from fs_spark.vectorization.projections import PROJECTIONS
from fs_spark.vectorization.weighting import describe_weighting

METRIC_DEFINITIONS = {
    "accuracy": "Accuracy is the share of documents that get the right class.",
    "micro-F1": "Micro-F1 is the F1 of all classes' decisions together.",
    "exact match": "Exact match is the share of documents whose whole set of labels is right.",
    "macro-F1": "Macro-F1 is the mean of the classes' F1, so a small class counts as much as a large one.",
    "AUC": "AUC, the area under the ROC curve, is the chance that a document of a class is ranked above one outside "
    "it: 0.5 is guessing, 1 perfect.",
    "p-value": "A p-value is the chance of so large a difference if there is no real one.",
    "drift": "Drift is the distance between two corpora's shares of documents with each term, from 0 to 1.",
    "cohesiveness": "Cohesiveness is the mean cosine of two documents of one cluster: higher is tighter.",
    "Davies-Bouldin": "The Davies-Bouldin index is the clusters' spread relative to their distance: lower is better.",
    "purity": "Purity is the share of documents that have their cluster's most frequent label.",
    "F-measure": "The F-measure (F) is 1 when each class is one cluster, and nothing else is in it.",
    "NMI": "NMI, normalized mutual information, is 0 if clusters and labels are independent, and 1 if they agree.",
}
_BASELINES = {
    "all": "Baseline: all terms, with no selection.",
    "recipe": "Baseline: the default pipeline, which train uses when it is given no options.",
}


class Entry(NamedTuple):
    code: str
    definition: str


def format_method(method: str) -> str:
    """Return the plain name of a score, or of "score+search", followed by its code."""
    score, _, search = method.partition("+")
    if score not in SCORES:
        return method
    return f"{SCORES[score].title}{f', then {SEARCHES[search].title}' if search else ''} ({method})"


def format_recommendation(manifest: Manifest) -> str:
    """Return the fact "recommended" with plain names for its codes, which are "method, k, weighting, classifier"."""
    findings = manifest["findings"]
    text: str = findings["facts"]["recommended"]
    setting = findings.get("recommended", {})
    if not (weighting := setting.get("weighting")):
        return text
    if text.startswith(f"{setting['method']}, "):
        text = format_method(setting["method"]) + text.removeprefix(setting["method"])
    classifier = setting["classifier"]
    plain_names = f"{describe_weighting(weighting)[0]} weights ({weighting}), and {classifier}"
    return text.replace(f"{weighting}, {classifier}", f"{plain_names}: {CLASSIFIERS[classifier].explanation}")


def build_glossary(manifest: Manifest) -> list[Entry]:
    return list(dict.fromkeys([*_iter_method_entries(manifest), *_iter_metric_entries(manifest)]))


def list_score_names(manifest: Manifest) -> list[str]:
    methods = [*manifest["findings"].get("features", ()), *_list_codes(manifest, "method")]
    if manifest["job"] == "cluster":
        methods.append("cc")  # It ranks each cluster's terms.
    return [name for name in dict.fromkeys(method.partition("+")[0] for method in methods) if name in SCORES]


def _list_codes(manifest: Manifest, option: str) -> list[str]:
    """Return the values of `option` in the run's settings, and in the settings that evaluate compared."""
    value = manifest["settings"].get(option) or []
    compared_values = [row[option] for row in manifest["findings"].get("settings", ()) if row.get(option)]
    return [*([value] if isinstance(value, str) else value), *compared_values]


def _iter_method_entries(manifest: Manifest) -> Iterator[Entry]:
    for name in list_score_names(manifest):
        yield Entry(name, f"Score: {SCORES[name].title}. {SCORES[name].description}")
    for name in _list_codes(manifest, "method"):
        if name in _BASELINES:
            yield Entry(name, _BASELINES[name])
    for name in _list_codes(manifest, "search"):
        yield Entry(name, f"Search: {SEARCHES[name].title}. Method: {SEARCHES[name].description}.")
    # A default weighting is only in the description of the fitted model or vectors.
    fitted_weightings = re.findall(r"columns, (\S+) weights", " ".join(manifest["findings"].get("facts", {}).values()))
    for name in [*_list_codes(manifest, "weighting"), *fitted_weightings]:
        yield Entry(name, "Weighting: {}. {}".format(*describe_weighting(name)))
    for name in _list_codes(manifest, "project"):
        yield Entry(name, f"Projection: {PROJECTIONS[name].explanation}.")
    is_clustering = bool(manifest["settings"].get("clusters"))
    for name in () if is_clustering else _list_codes(manifest, "classifier"):
        yield Entry(name, f"Classifier: {CLASSIFIERS[name].explanation}.")
    for name in _list_codes(manifest, "algorithm") if is_clustering else ():
        yield Entry(name, f"Clustering: {ALGORITHMS[name].explanation}.")


def _iter_metric_entries(manifest: Manifest) -> Iterator[Entry]:
    findings = manifest["findings"]
    facts = findings.get("facts", {})
    headings = [heading for grid in findings.get("grids", ()) for heading in grid["heading"]]
    words = [*facts, *headings, *findings.get("metric_titles", {}).values()]
    words += [facts.get(key, "") for key in ("tested", "held out in training", "measures", "against labels")]
    words += ["F-measure"] * ("F" in headings) + ["p-value"] * ("drift" in facts)
    text = " ".join(words)
    return (Entry(name, definition) for name, definition in METRIC_DEFINITIONS.items() if name in text)
