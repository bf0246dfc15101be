"""Errors from the Python API name keywords, and errors from the command line name flags."""

import errno
import traceback

import pytest

import fs_spark
from fs_spark.api import replace_flags, translate_errors
from fs_spark.cli import main
from fs_spark.ml.sklearn import TermSelector, TextClassifier

TEXTS = ["good film", "bad film", "good plot", "bad plot"]
LABELS = ["pos", "neg", "pos", "neg"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Name it with --label-col.", "Name it with label_col."),
        ("Add --header or --no-header.", "Add header=True or header=False."),
        ("Use --label-case keep.", 'Use label_case="keep".'),
        ("Add --where 'a!=b', or raise -k.", "Add where='a!=b', or raise k."),
        ("Use -k 5 (or --min-df 0.5).", "Use k=5 (or min_df=0.5)."),
        ("Use --label-col file.", 'Use label_col="file".'),
        ("Use --format csv or --format lines.", 'Use format="csv" or format="lines".'),
        ("Add --label-separator , if so.", 'Add label_separator="," if so.'),
        ("--method, --weighting and --classifier each need", "method, weighting and classifier each need"),
        ("--split-col determines the split", "split_col determines the split"),
        ("--out /tmp/a overlaps", 'out="/tmp/a" overlaps'),
        ("--dedupe needs True or False, not 'x'.", "dedupe needs True or False, not 'x'."),
        ("The row's text and the run's --seed differ", "The row's text and the run's seed differ"),
    ],
)
def test_flags_become_keywords(message, expected):
    assert replace_flags(message, fs_spark.train, {}) == expected


@pytest.mark.parametrize(
    "message",
    [
        "No column is named \"a --label-col\" or 'b -k'.",
        "Run: fs-spark show DIR --csv FILE --table terms --overwrite",
        "Run `fs-spark select --out run`.",
        "Use spark-submit --master yarn.",
        "Add --conf spark.x=1, or raise --driver-memory.",
        "/data/--out and top-k",
    ],
)
def test_quoted_data_and_shell_commands_are_unchanged(message):
    assert replace_flags(message, fs_spark.train, {}) == message


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: fs_spark.select("missing.csv", min_df="x"), "^min_df "),
        (lambda: fs_spark.cut(TEXTS, char_ngrams="x"), "^char_ngrams "),
        (lambda: fs_spark.score([[1]], [0], aggregate="x"), "^aggregate "),
        (lambda: TermSelector(k=0).fit(TEXTS, LABELS), "^k "),
        (lambda: TextClassifier(classifier="x").fit(TEXTS, LABELS), "^classifier "),
    ],
)
def test_entry_points_name_keywords(call, expected):
    with pytest.raises(fs_spark.UserError, match=expected):
        call()


def test_run_methods_name_keywords(tmp_path):
    (tmp_path / "input.txt").write_text("\n".join(TEXTS))
    (tmp_path / "tokens.csv").write_text("existing")
    run = fs_spark.tokenize(tmp_path / "input.txt")
    with pytest.raises(fs_spark.UserError, match="overwrite=True"):
        run.to_csv(tmp_path / "tokens.csv")


def test_only_the_command_line_names_flags(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)
    assert main(["select", "missing.csv", "--out", str(tmp_path / "run"), "--min-df", "x"]) == 2
    assert "error: --min-df " in capsys.readouterr().err
    with pytest.raises(fs_spark.UserError, match="^min_df "):
        fs_spark.select("missing.csv", min_df="x")


@pytest.mark.parametrize("error", [OSError("Choose another --out."), OSError(errno.ENOSPC, "Choose another --out.")])
def test_an_error_keeps_its_identity_and_traceback(error):
    def raise_error(out=None):
        raise error

    with pytest.raises(OSError, match="Choose another out") as raised:
        translate_errors(raise_error)()
    assert raised.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "raise_error"
