import os
import re
import signal
import subprocess

import psutil
import pyarrow.parquet as pq
import pytest

from fs_spark.cli.parser import JOBS, build_parser
from tests.support import BIN, ROOT, make_table, posix_only, run_command

TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4}"


def test_select_prints_a_summary_that_show_prints_again(review_file, tmp_path):
    result = run_command("select", review_file, "--out", tmp_path / "run")
    assert result.returncode == 0
    assert re.fullmatch(f"{TIMESTAMP} Counting and scoring: done, 600 rows read", result.stderr.splitlines()[-1])
    assert "600 in 2 classes" in result.stdout
    assert "不错" in result.stdout
    assert run_command("show", tmp_path / "run").stdout == result.stdout


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "does not exist"),
        ("label,text\na,x\nb,y\n", ["--text-col", "body"], 'no column named "body"'),
        ("label,text\n", [], "no documents"),
        ("", [], "is empty"),
        ("label,text\na,x\na,y\n", [], "two classes or more"),
        ("label,text\na,x\nb,y\n", ["-k", "0"], "-k needs"),
        ("label,text\na,x\nb,y\n", ["--min-dff", "2"], "did you mean --min-df"),
    ],
)
def test_a_user_error_prints_one_line_exits_with_2_and_writes_no_output(content, options, message, tmp_path):
    if content is not None:
        (tmp_path / "a.csv").write_text(content)
    result = run_command("select", tmp_path / "a.csv", "--out", tmp_path / "new/run", *options)
    *progress_lines, last_line = result.stderr.splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert last_line.startswith("error: ")
    assert message in last_line
    assert all(re.match(f"{TIMESTAMP} (Counting|First run|Compiling)", line) for line in progress_lines)
    assert set(os.listdir(tmp_path)) <= {"a.csv"}


def test_control_characters_are_escaped_and_an_ascii_console_works(tmp_path):
    # Labels lose their control characters when they are read, but a column name keeps them.
    rows = make_table([("\x1b[2J好", "x"), ("b", "y")] * 2).rename_columns(["label", "\x1b[2J"])
    pq.write_table(rows, tmp_path / "a.parquet")
    arguments = (tmp_path / "a.parquet", "--text-col", "2", "--out", tmp_path / "run")
    result = run_command("select", *arguments, env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "\x1b" in result.stdout, "\\x1b[2J" in result.stdout) == (0, False, True)


@posix_only("Windows has no pseudo-terminals of this kind")
def test_a_terminal_gets_a_progress_bar(review_file, tmp_path):
    master_descriptor, terminal_descriptor = os.openpty()
    subprocess.run(
        [BIN / "fs-spark", "select", review_file, "--out", tmp_path],
        stdout=subprocess.DEVNULL,
        stderr=terminal_descriptor,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    assert "━" in os.read(master_descriptor, 100_000).decode(errors="ignore")


@pytest.mark.parametrize("job", JOBS)
def test_every_job_has_help_and_a_spark_submit_script(job):
    assert "--out" in build_parser(job).format_help()
    assert sum(f'main(["{job}"' in script.read_text() for script in (ROOT / "jobs").glob("*.py")) == 1


@pytest.mark.parametrize(
    ("java_version_line", "expected_message"),
    [
        (None, "there is no java in PATH"),
        pytest.param('java version "1.8.0_401"', "is Java 8", marks=posix_only("this java is a shell script")),
    ],
)
def test_only_spark_requires_a_recent_java(java_version_line, expected_message, review_file, tmp_path):
    if java_version_line:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho '{java_version_line}' >&2\n")
        (tmp_path / "java").chmod(0o755)
    env = {"PATH": str(tmp_path), "JAVA_HOME": ""}
    result = run_command("select", review_file, "--out", tmp_path / "run", "--master", "local", env=env)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "Java 17 or later" in result.stderr
    assert expected_message in result.stderr
    assert [
        run_command(*arguments, env=env).returncode
        for arguments in (["--help"], ["select", review_file, "--out", tmp_path / "run"])
    ] == [0, 0]


@pytest.mark.spark
def test_spark_ignores_another_python_on_the_path(review_file, tmp_path):
    (tmp_path / "python3").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "python3").chmod(0o755)
    result = run_command(
        "select",
        review_file,
        "--out",
        tmp_path / "run",
        "--master",
        "local[2]",
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
    )
    assert (result.returncode, "Spark" in result.stdout) == (0, True), result.stderr
    assert all(re.match(f"{TIMESTAMP} (Counting and scoring|First run)", line) for line in result.stderr.splitlines())


@pytest.mark.spark
def test_ctrl_c_leaves_no_jvm_and_no_temporary_files(review_file, tmp_path):
    arguments = [
        BIN / "fs-spark",
        "select",
        review_file,
        "--out",
        tmp_path / "run",
        "--master",
        "local[2]",
        "--partitions",
        "500",
    ]
    process = psutil.Popen(
        arguments,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while "Counting and scoring: " not in process.stderr.readline():
        assert process.poll() is None
    child_processes = process.children(recursive=True)
    os.killpg(process.pid, signal.SIGINT)
    status = process.wait(60)
    stderr = process.stderr.read()
    assert (status, stderr.splitlines()[-1], "Traceback" in stderr) == (1, "error: Interrupted.", False)
    assert len(child_processes) > 1
    _, running_processes = psutil.wait_procs(child_processes, timeout=20)
    assert running_processes == []
    assert os.listdir(tmp_path) == []


def test_show_writes_html_xlsx_and_the_selected_table_as_csv(review_file, tmp_path):
    run_command("select", review_file, "--examples", "1", "-k", "5", "--out", tmp_path / "run")
    file_arguments = [
        argument
        for extension in ("html", "xlsx", "csv")
        for argument in (f"--{extension}", tmp_path / f"a.{extension}")
    ]
    assert run_command("show", tmp_path / "run", *file_arguments, "--table", "examples").returncode == 0
    assert [(tmp_path / name).read_bytes()[:2] for name in ("a.html", "a.xlsx")] == [b"<!", b"PK"]
    assert (tmp_path / "a.csv").read_text("utf-8-sig").startswith("Term,Class,Group,Document,Text\n")
