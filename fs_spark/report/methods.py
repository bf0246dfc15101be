"""Lists the registered methods, for `fs-spark methods` and docs/methods.md."""

import textwrap
from collections.abc import Iterator, Sequence

from fs_spark.clustering.algorithms import ALGORITHMS
from fs_spark.feature_selection.search.registry import SEARCHES
from fs_spark.models.classifiers import CLASSIFIERS
from fs_spark.models.training_data import Classifier
from fs_spark.scores import SCORES, Score
from fs_spark.vectorization.projections import PROJECTIONS
from fs_spark.vectorization.weighting import GLOBAL_WEIGHTS, LOCAL_WEIGHTS, WEIGHTINGS

_NOTATION = (
    "N documents are in m classes, of sizes n_c and shares P_c. For a term and a class, A documents of the class have "
    "the term and C lack it; B documents of other classes have it and D lack it. df = A + B, and R = A N / (df n_c). "
    "x is the term's count in a document of L terms, U of them distinct. S1 is the sum of x in the class, cf that in "
    "the corpus, mu_c = S1 / n_c, and var_c is the variance of x in the class. "
    "K_c = mu_c (mu_c / sum mu) S1^2 / (n_c sum x^2). H is entropy, and lg the logarithm to base 2. "
    "A reconstruction is our reading of a description in words, and may differ from its authors' own method."
)


def format_methods_text(lists_all: bool) -> str:
    """Without `lists_all`, omit the reconstructions and the specialized methods."""
    lines = textwrap.wrap(_NOTATION, 100)
    for title, _, rows in _iter_sections(lists_all):
        lines += ["", title]
        for name, description, *details in rows:
            if any(details):
                description += f" [{'; '.join(filter(None, details))}]"
            lines += textwrap.wrap(description, 100, initial_indent=f"  {name:<19}", subsequent_indent=" " * 21)
    if not lists_all:
        lines += ["", "`fs-spark methods --all` adds the reconstructions and the other rarely useful methods."]
    return "\n".join(lines)


def format_methods_markdown() -> str:
    lines = ["# Methods", "", "`fs-spark methods --markdown` writes this page.", "", *textwrap.wrap(_NOTATION, 120)]
    for title, headings, rows in _iter_sections(lists_all=True):
        lines += ["", f"## {title}", "", _format_row("name", *headings), "|---" * (1 + len(headings)) + "|"]
        lines += [_format_row(f"`{name}`", *cells) for name, *cells in rows]
    return "\n".join(lines)


def _iter_sections(lists_all: bool) -> Iterator[tuple[str, Sequence[str], Sequence[Sequence[str]]]]:
    """Yield (title, headings, rows). Each row starts with the method's name, which `headings` does not cover."""
    scores = [
        (score.name, score.formula, _format_score_traits(score), score.source)
        for score in SCORES.values()
        if lists_all or not score.reconstructed
    ]
    yield "Scores: --method", ("formula", "traits", "source"), scores
    searches = []
    for name, search in SEARCHES.items():
        if search.reconstructed and not lists_all:
            continue
        traits = {"reconstruction": search.reconstructed, "needs no labels": not search.supervised}
        searches.append((name, search.description, ", ".join(filter(traits.get, traits))))
    yield "Searches: --search", ("how", "traits"), searches
    weightings = [(name, ":".join(parts)) for name, parts in WEIGHTINGS.items()]
    yield "Weightings: --weighting", ("LOCAL:GLOBAL:NORM",), weightings
    yield "Local weights", ("formula",), [(name, formula) for name, (formula, _) in LOCAL_WEIGHTS.items()]
    rows = [
        (name, item.formula, "one for each class" if item.supervised else "") for name, item in GLOBAL_WEIGHTS.items()
    ]
    yield "Global weights", ("formula", "traits"), rows
    rows = [
        (name, item.explanation, "needs labels" if item.supervised else "")
        for name, item in PROJECTIONS.items()
        if lists_all or not item.is_specialized
    ]
    yield "Projections: --project", ("what", "traits"), rows
    rows = [
        (name, item.explanation, _format_classifier_traits(item))
        for name, item in CLASSIFIERS.items()
        if lists_all or not item.is_specialized
    ]
    yield "Classifiers: --classifier", ("what", "traits"), rows
    yield "Clustering: --algorithm", ("how",), [(name, item.explanation) for name, item in ALGORITHMS.items()]


def _format_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _format_classifier_traits(classifier: Classifier) -> str:
    max_documents = classifier.max_documents
    fitting = f"fits on up to {max_documents:,} documents" if max_documents else "fits on the driver"
    if classifier.fit_from_sums:
        fitting = "distributed"
    elif classifier.loss:
        fitting += ", or distributed"
    return f"{fitting}; weighting {classifier.weighting}{'; multi-label' if classifier.multi_label else ''}"


def _format_score_traits(score: Score) -> str:
    traits: dict[str, object] = {"per class": score.per_class or score.one_vs_rest}
    traits |= {"needs no labels": not score.supervised, "signed": score.signed, "has a p-value": score.p_value}
    traits |= {"favours rare terms": score.favors_rare, "needs the documents": score.document_statistic}
    traits["reconstruction"] = score.reconstructed
    return ", ".join(filter(traits.get, traits))
