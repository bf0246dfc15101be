import pytest

import fs_spark
from fs_spark.cli.parser import JOBS, build_parser, get_common_options, parse_arguments


def capture_help(job, flag, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse_arguments([job, flag])
    return capsys.readouterr().out


@pytest.mark.parametrize("job", JOBS)
def test_help_lists_common_options_and_help_all_lists_the_others(job, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    short_help = capture_help(job, "--help", capsys)
    full_help = capture_help(job, "--help-all", capsys)
    assert len(short_help.splitlines()) <= 32
    assert ("--text-col" in short_help, "--help-all" in short_help, "--encoding" in short_help) == (True, True, False)
    assert "--encoding" in full_help
    assert get_common_options(job) <= {action.dest for action in build_parser(job)._actions}


@pytest.mark.parametrize(
    ("options", "message"), [(["--table", "terms"], "no --csv"), (["--csv", "a", "--html", "./a"], "their own")]
)
def test_show_rejects_inconsistent_options(options, message):
    with pytest.raises(fs_spark.UserError, match=message):
        parse_arguments(["show", "run", *options])
