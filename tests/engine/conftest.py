import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    """The archive from scripts/pack. Packing takes over a minute; set FS_SPARK_ARCHIVE to reuse an existing one."""
    if existing_path := os.environ.get("FS_SPARK_ARCHIVE"):
        return ROOT / existing_path
    path = tmp_path_factory.mktemp("archive") / "fs-spark.tar.gz"
    python = "" if shutil.which("micromamba") else sys.executable
    subprocess.run([ROOT / "scripts/pack", path], env=os.environ | {"PYTHON": python}, check=True)
    return path
