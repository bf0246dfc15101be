"""The stub that types the jobs' keywords matches the options' declarations, and mypy reads it."""

import ast
import re
import runpy
import shutil

from tests.support import ROOT, run_command, write_file

STUB_PATH = ROOT / "fs_spark/__init__.pyi"
PROGRAM = """\
from pathlib import Path
import fs_spark

fs_spark.train("a.csv", Path("run"), cost=2, ngrams=(1, 2), where={"day": 1}, precision={"neg": 0.9}, k=None)
fs_spark.evaluate(["a.csv"], cost=[0.5, 1], k=100, method="chi,ig", user_dict=[Path("words.txt")], text_col=2)
fs_spark.cluster(config="job.toml", clusters="auto", require=["documents>=9"], min_df=0.1)
fs_spark.train("a.csv", cost="high")  # error
fs_spark.evaluate("a.csv", cost="high")  # error
fs_spark.train("a.csv", clasifier="svm")  # error
fs_spark.select("a.csv", classifier="svm")  # error
fs_spark.select("a.csv", k=[1, 2])  # error
fs_spark.cut(["text"], stem="yes")  # error
fs_spark.trian("a.csv")  # error
"""


def test_the_stub_is_current():
    expected = runpy.run_path(str(ROOT / "scripts/generate_stub.py"))["generate_stub"]()
    is_current = ast.dump(ast.parse(STUB_PATH.read_text("utf-8"))) == ast.dump(ast.parse(expected))
    assert is_current, "Run: python scripts/generate_stub.py"


def test_mypy_rejects_wrong_types_and_misspelled_keywords(tmp_path):
    shutil.copy(STUB_PATH, tmp_path / "fs_spark.pyi")  # Checking the whole package would take a minute.
    write_file(tmp_path, "program.py", PROGRAM)
    arguments = ["--no-site-packages", "--ignore-missing-imports", "--no-incremental", "program.py"]
    output = run_command("-m", "mypy", *arguments, program="python", cwd=tmp_path, env={"PYTHONPATH": ""}).stdout
    expected = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# error")]
    assert list(map(int, re.findall(r"^program.py:(\d+): error", output, re.M))) == expected, output
