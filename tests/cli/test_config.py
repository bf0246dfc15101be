import json

import pytest

import fs_spark
from fs_spark.cli import main
from fs_spark.cli.parser import parse_arguments
from tests.support import write_file

CONFIG = """
inputs = ["rows.csv"]
out = "run"
method = ["chi", "ig"]
k = 2
min_df = 1
overwrite = true
where = { day = 2024-03-31 }
"""


@pytest.fixture(autouse=True)
def job_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, "rows.csv", "label,text,day\n" + "a,x z,2024-03-31\nb,y z,2024-03-31\nb,w,2024-04-01\n" * 2)
    write_file(tmp_path, "job.toml", "\ufeff" + CONFIG)


def test_a_file_can_hold_every_argument(capsys):
    assert main(["select", "--config", "job.toml", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["documents"], summary["settings"]["method"]) == (4, ["chi", "ig"])
    assert fs_spark.load(summary["path"]).terms() == ["x", "y"]


def test_the_command_line_takes_precedence():
    arguments = ["other.csv", "--config", "job.toml", "--method", "df", "-o", "other", "--no-overwrite"]
    _, options = parse_arguments(["select", *arguments])
    expected = {"inputs": ["other.csv"], "method": ["df"], "out": "other", "overwrite": False, "k": 2}
    assert {name: options[name] for name in expected} == expected


def test_keywords_take_precedence(tmp_path):
    run = fs_spark.select(config=tmp_path / "job.toml", k=1, method=None)
    assert (len(run.terms("ig")), (tmp_path / "run/_SUCCESS").exists()) == (1, True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("min-df = 1", "bad.toml: select has no option named min-df. Did you mean min_df?"),
        ("[select]\nk = 1", "has the table [select]"),
        ("config = 'job.toml'", "no option named config"),
        ("k = ", "bad.toml is not TOML"),
        ("stopwords = '的'".encode("gbk"), "bad.toml is not TOML in UTF-8"),
        ("k = 'many'", "-k needs a whole number"),
        ("out = 5", "--out"),
        (None, "bad.toml"),
    ],
)
def test_an_invalid_file_is_a_user_error(content, message, tmp_path, capsys):
    if content:
        write_file(tmp_path, "bad.toml", content)
    out_arguments = [] if content == "out = 5" else ["--out", "run"]
    assert main(["select", "rows.csv", "--config", "bad.toml", *out_arguments]) == 2
    assert message in capsys.readouterr().err
