"""Runs the commands of the nightly job in docs/cluster.md in process, with a Parquet file in place of the table."""

import random
import re
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fs_spark.cli import main
from tests.support import ROOT, posix_only

pytestmark = posix_only("the job is a bash script")
SECTION = (ROOT / "docs/cluster.md").read_text("utf-8").partition("## A nightly job")[2]
NIGHTLY_SCRIPT, FIRST_DAY_SCRIPT = re.findall(r"```bash\n(.*?)```", SECTION, re.S)[:2]
OPPOSITE_LABELS = {"pos": "neg", "neg": "pos"}


def make_rows(seed, topic="review"):
    """Return 600 (label, text) rows. Each text has three of its label's 100 words, and four of its topic's 30."""
    rng = random.Random(seed)

    def make_text(label):
        label_words = [f"{label}{rng.randrange(100)}" for _ in range(3)]
        return " ".join(label_words + [f"{topic}{rng.randrange(30)}" for _ in range(4)])

    return [(label, make_text(label)) for label in ["pos", "neg"] * 300]


def flip_labels(rows):
    return [(OPPOSITE_LABELS[label], text) for label, text in rows]


def run_script(script, directory, days):
    """Expand the script with bash, and run its jobs on the last of `days` until one fails. Return the exit status."""
    rows = [(*row, f"2024-01-0{day}") for day, day_rows in enumerate(days, 1) for row in day_rows]
    table = pa.Table.from_pylist([dict(zip(("label", "text", "day"), row, strict=True)) for row in rows])
    pq.write_table(table, directory / "reviews.parquet")
    assert script.startswith("set -eu\n")
    script = script.replace("--table db.reviews", '"$RUNS/reviews.parquet"').replace("--out-table db.features", "")
    prelude = f"DAY=2024-01-0{len(days)} RUNS=$PWD; spark-submit() {{ printf '%s\\t' \"$@\"; echo; }}\n"
    (directory / "accepted-day").write_text("2024-01-01\n")
    for line in subprocess.check_output(["bash", "-c", prelude + script], cwd=directory, text=True).splitlines():
        job_script, *arguments = line.strip().split("\t")
        job = re.search(r'main\(\["(\w+)"', (ROOT / job_script).read_text())[1]
        if status := main([job, *arguments]):
            return status
    return 0


@pytest.fixture(scope="module")
def runs_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nightly")
    assert run_script(FIRST_DAY_SCRIPT, directory, [make_rows(1)]) == 0
    return directory


YESTERDAY, TODAY = make_rows(2), make_rows(3)
MOSTLY_UNLABELLED = [(None if index % 200 > 1 else label, text) for index, (label, text) in enumerate(TODAY)]


@pytest.mark.parametrize(
    ("yesterday", "today", "expected_status", "expected_message"),
    [
        pytest.param(YESTERDAY, [], 2, "no documents", id="empty"),
        pytest.param(YESTERDAY, MOSTLY_UNLABELLED, 3, "dropped_share is 0.99,", id="missing-labels"),
        pytest.param(YESTERDAY, make_rows(3, "news"), 3, "drift is", id="news"),
        pytest.param(YESTERDAY, flip_labels(TODAY), 3, "macro_f1 is", id="flipped-labels"),
        pytest.param(flip_labels(YESTERDAY[:170]), TODAY, 3, "published: macro_f1_difference_low is", id="worse-model"),
        pytest.param(YESTERDAY, TODAY, 0, "", id="ordinary"),
    ],
)
def test_only_an_ordinary_day_is_published(runs_directory, capsys, yesterday, today, expected_status, expected_message):
    status = run_script(NIGHTLY_SCRIPT, runs_directory, [make_rows(1), yesterday, today])
    stderr = capsys.readouterr().err
    assert (status, expected_message in stderr) == (expected_status, True), stderr
