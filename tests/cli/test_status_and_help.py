import inspect
import os
import pickle
import pydoc
import subprocess
import sys

import pytest

import fs_spark
from fs_spark.cli import main
from fs_spark.cli.parser import JOBS
from tests.support import write_file


@pytest.mark.parametrize(("input_name", "expected_status"), [("rows.csv", 0), ("missing.csv", 2)])
def test_a_closed_output_pipe_changes_neither_the_job_nor_its_status(input_name, expected_status, tmp_path):
    write_file(tmp_path, "rows.csv", "label,text\n" + "a,x\nb,y\n" * 2)
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    arguments = [sys.executable, "-m", "fs_spark", "select", tmp_path / input_name, "--out", tmp_path / "run"]
    status = subprocess.call(arguments, stdout=write_descriptor, stderr=write_descriptor)
    os.close(write_descriptor)
    assert (status, (tmp_path / "run/_SUCCESS").exists()) == (expected_status, expected_status == 0)


def test_a_broken_pipe_inside_a_job_is_a_failure(tmp_path, monkeypatch):
    def raise_broken_pipe(**_):
        raise BrokenPipeError

    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)
    monkeypatch.setattr("fs_spark.cli.command.parse_arguments", lambda _: ("select", {}))
    monkeypatch.setitem(vars(fs_spark), "select", raise_broken_pipe)
    assert main([]) == 1


@pytest.mark.parametrize("name", JOBS)
def test_help_shows_job_specific_defaults(name):
    job = getattr(fs_spark, name)
    help_text = pydoc.render_doc(job, renderer=pydoc.plaintext)
    assert f"{name}(" in help_text
    for option, default in job.defaults({}).items():
        assert inspect.signature(job).parameters[option].default == default
        assert f"{option}={default!r}" in help_text
    assert pickle.loads(pickle.dumps(job)) is job


def test_train_option_descriptions_include_its_defaults():
    descriptions = dict(line.split(": ", 1) for line in fs_spark.train.__doc__.rpartition("\n\n")[2].splitlines())
    assert descriptions["k"].endswith("(default: 200000)")
    assert descriptions["ngrams"].endswith("(default: 1-2)")
    assert descriptions["keep_punctuation"].endswith("(default: on)")


def test_rarely_useful_methods_are_listed_only_on_request(monkeypatch, capsys):
    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)
    names = ["chi", "mrmr", "lsa", "logistic", "newchi", "harmony", "hebbian", "fuzzy-svm"]
    for arguments, expected_names in (([], names[:4]), (["--all"], names)):
        assert main(["methods", *arguments]) == 0
        output = capsys.readouterr().out
        assert [name for name in names if f"\n  {name} " in output] == expected_names
    assert ("logistic" in fs_spark.train.__doc__, "fuzzy-svm" in fs_spark.train.__doc__) == (True, False)
