"""Run every job as on Chinese Windows: GBK files and console, and paths with Chinese characters and spaces."""

import os
import subprocess
from pathlib import Path

import pytest

import fs_spark
from fs_spark.cli.parser import JOBS
from tests.support import BIN, format_delimited, run_command

CORPUS = Path("我的 数据", "评论.csv")
GLOB = Path("我的 数据", "评*.csv")
JOB_ARGUMENTS = {
    "select": ["--stopwords", "停用 词.txt"],
    "predict": ["--model", "我的 模型"],
    "filter": ["--model", "我的 模型", "--target-class", "好评", "--share", "0.5"],
    "compare": ["--baseline", "旧的 模型", "--model", "旧的 模型"],
    "similar": ["--vectors", "我的 向量"],
    "evaluate": ["--method", "chi", "-k", "50"],
    "cluster": ["--clusters", "2"],
}


@pytest.fixture(scope="module")
def working_directory(reviews, tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("windows") / "张三 的文档"
    (working_directory / CORPUS).parent.mkdir(parents=True)
    rows = [("标签", "评论"), *(({"pos": "好评", "neg": "差评"}[label], text) for label, text in reviews)]
    (working_directory / CORPUS).write_bytes(format_delimited(rows).encode("gbk", "ignore"))
    (working_directory / "停用 词.txt").write_bytes("不错\r\n酒店\r\n我们\r\n".encode("gbk"))
    (working_directory / "临时 文件").mkdir()
    fs_spark.train(working_directory / CORPUS, working_directory / "我的 模型")
    other_corpus = {"标签": ["好评", "差评"] * 2, "评论": ["很好", "很差", "很好吃", "很差劲"]}
    fs_spark.train(other_corpus, working_directory / "旧的 模型")
    fs_spark.vectorize(working_directory / CORPUS, working_directory / "我的 向量")
    return working_directory


def run_in_gbk(working_directory, *arguments):
    environment = {"PYTHONIOENCODING": "gbk", "TMPDIR": str(working_directory / "临时 文件")}
    result = run_command(*arguments, cwd=working_directory, env=environment, encoding="gbk")
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("job", JOBS)
def test_a_job_overwrites_its_run_and_show_prints_the_same_summary(job, working_directory):
    output_directory = working_directory / "分析 结果" / job
    fs_spark.tokenize({"text": ["旧的"]}, output_directory)
    summary = run_in_gbk(
        working_directory, job, GLOB, "--out", output_directory, "--overwrite", *JOB_ARGUMENTS.get(job, [])
    )
    manifest = fs_spark.load(output_directory).manifest
    assert (manifest["job"], manifest["documents"], "分析 结果" in summary) == (job, 600, True)
    assert run_in_gbk(working_directory, "show", output_directory, "--html", f"报告 {job}.html") == summary
    assert "分析 结果" in (working_directory / f"报告 {job}.html").read_text("utf-8")
    assert (
        [name for name in os.listdir(output_directory.parent) if name not in JOBS]
        == os.listdir(working_directory / "临时 文件")
        == []
    )


def test_a_rerun_with_reuse_keeps_the_run_and_the_stop_words_apply(working_directory):
    arguments = ["select", CORPUS, "--out", "保留 结果", "--reuse", *JOB_ARGUMENTS["select"]]
    assert run_in_gbk(working_directory, *arguments) == run_in_gbk(working_directory, *arguments)
    assert "不错" in set(fs_spark.select(working_directory / CORPUS).terms()) - set(
        fs_spark.load(working_directory / "保留 结果").terms()
    )


def test_characters_outside_gbk_are_printed_as_escapes(working_directory):
    rows = [("label", "text"), *[("好😀", "𠮷 很好"), ("差", "很差")] * 3]
    (working_directory / "表情😀.csv").write_bytes(format_delimited(rows).encode())
    summary = run_in_gbk(working_directory, "select", "表情😀.csv", "--out", "表情😀")
    assert ("好\\U0001f600" in summary, "\\U00020bb7" in summary) == (True, True)
    result = run_command("show", "没有😀", cwd=working_directory, env={"PYTHONIOENCODING": "gbk"}, encoding="gbk")
    assert (result.returncode, "没有\\U0001f600 does not exist" in result.stderr) == (2, True)


def test_a_closed_stdout_pipe_is_not_an_error():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = subprocess.run([BIN / "fs-spark", "methods"], stdout=write_descriptor, stderr=subprocess.PIPE, check=False)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (0, b"")
