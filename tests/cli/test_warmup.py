import pytest

import fs_spark
from fs_spark.cli import main
from fs_spark.native import cache
from tests.support import ROOT, make_table, run_command, write_file

# Entries of the shared cache stand in for compilation, which takes a minute.
WARMUP_SCRIPT = """
import sys
from pathlib import Path
from fs_spark.cli import main
from fs_spark.native import cache

cache._PACKED_DIRECTORY = Path(sys.argv[1])
sys.exit(main(["warmup", "--model", sys.argv[2]]))
"""


@pytest.fixture(autouse=True)
def unchanged_process(monkeypatch):
    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)


def test_warmup_caches_every_kernel_and_the_dictionary_of_the_model(tmp_path):
    user_dict = write_file(tmp_path, "words.txt", "蓝瘦香菇\n")
    model = fs_spark.train(make_table([("a", "蓝瘦香菇"), ("b", "非常满意")] * 4), user_dict=user_dict)
    env = {"FS_SPARK_CACHE": str(tmp_path / "cache")}
    result = run_command("-c", WARMUP_SCRIPT, cache.get_directory(), model.path, program="python", env=env)
    assert result.returncode == 0, result.stderr

    entry_names = [path.name.partition("-")[0] for path in (tmp_path / "cache").iterdir()]
    kernel_paths = [path for path in ROOT.glob("fs_spark/**/*.py") if "\n@kernel\n" in path.read_text("utf-8")]
    kernel_modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in kernel_paths]
    assert sorted(entry_names) == sorted([*kernel_modules, "characters", "dictionary", "dictionary"])


def test_warmup_rejects_a_missing_model(tmp_path, capsys):
    assert main(["warmup", "--model", str(tmp_path / "missing")]) == 2
    assert "does not exist" in capsys.readouterr().err
