"""Options for term weighting and projection."""

import dataclasses

from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, choice_parser, describe_methods, int_parser, option, parse_name
from fs_spark.vectorization.projections import PROJECTIONS
from fs_spark.vectorization.weighting import WEIGHTINGS, parse_weighting

WEIGHTING_HELP = f"{', '.join(WEIGHTINGS)}, or LOCAL:GLOBAL:NORM"


@dataclasses.dataclass(frozen=True)
class ProjectionOptions(Options):
    title = "projection"

    project: str | None = option(
        None, f"build new features: {describe_methods(PROJECTIONS)}", choice_parser(PROJECTIONS), "NAME"
    )
    dimensions: int | None = option(
        None, "number of new features (default: 100; 50 topics; 500 word clusters)", int_parser(1, 5_000), "N"
    )
    word_vectors: str | None = option(
        None,
        "for word2vec-clusters or textcnn: a word2vec or GloVe file, or a run of tokenize to learn them from "
        "(default: learn them from the input)",
        parse_name,
        "FILE",
        is_path=True,
    )

    def __post_init__(self) -> None:
        if self.dimensions and not self.project:
            raise UserError("--dimensions needs --project.")

    @property
    def needs_labels(self) -> bool:
        return self.project is not None and PROJECTIONS[self.project].supervised

    @property
    def needs_sequences(self) -> bool:
        return self.project == "word2vec-clusters" and not self.word_vectors


@dataclasses.dataclass(frozen=True)
class VectorOptions(Options):
    title = "vectors"

    features: str | None = option(
        None, "use this run's terms and term settings, instead of selecting", parse_name, "RUN", is_path=True
    )
    weighting: str | None = option(
        None, f"{WEIGHTING_HELP} (default: ltc; in train, the classifier's default)", parse_weighting, "NAME"
    )
