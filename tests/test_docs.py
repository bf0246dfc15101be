"""Run the code blocks of the documentation in a directory that contains reviews.csv."""

import functools
import os
import re
import subprocess

import pytest

from fs_spark.models.classifiers import CLASSIFIERS
from fs_spark.readers.formats import FORMATS
from fs_spark.report.methods import format_methods_markdown
from fs_spark.scores import SCORES
from tests.support import BIN, ROOT, format_delimited

PAGES = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
EXAMPLES = {
    name: code_blocks
    for name, text in PAGES.items()
    if (code_blocks := re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S))
}
TRANSLATED_TUTORIAL = "docs/tutorial.zh.md"


def test_the_translated_tutorial_has_the_same_code():
    original, translation = (
        re.findall(r"^```.*?^```", PAGES[page], re.M | re.S) for page in ("docs/tutorial.md", TRANSLATED_TUTORIAL)
    )
    assert original
    assert translation == original


@pytest.mark.parametrize("page", sorted(EXAMPLES.keys() - {TRANSLATED_TUTORIAL}))
def test_examples_run(page, reviews, tmp_path, monkeypatch, request):
    rows = [(*row, "train" if index % 5 else "test") for index, row in enumerate(reviews)]
    (tmp_path / "reviews.csv").write_text(format_delimited([("label", "text", "split"), *rows]), "utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    # The examples register a score, a classifier and a format. Restore the registries afterwards.
    monkeypatch.setattr("fs_spark.scores.registry.SCORES", dict(SCORES))
    for registry, name in ((CLASSIFIERS, "mean"), (FORMATS, "toml")):
        request.addfinalizer(functools.partial(registry.pop, name, None))
    namespace = {"__name__": "__main__"}
    for language, code in EXAMPLES[page]:
        if language == "python":
            if "pyspark" in code:
                request.getfixturevalue("spark")
            exec(code, namespace)
        else:
            result = subprocess.run(["bash", "-ec", code], capture_output=True, text=True, check=False)
            assert result.returncode == 0, result.stderr


def test_the_methods_page_matches_the_registries():
    assert PAGES["docs/methods.md"] == format_methods_markdown() + "\n"


def test_relative_link_targets_exist():
    links = [(page, link) for page, text in PAGES.items() for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text)]
    assert links
    assert [(page, link) for page, link in links if not ((ROOT / page).parent / link).exists()] == []
