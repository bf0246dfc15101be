import numpy as np
import pytest

from fs_spark.native import cache


@pytest.fixture
def loaded_entry(monkeypatch):
    monkeypatch.setattr(cache, "_entries", {"entry": [np.arange(3)]})


def test_an_exported_directory_serves_as_a_cache(loaded_entry, tmp_path, monkeypatch):
    cache.export_entries(tmp_path / "packed")
    cache._entries.clear()
    monkeypatch.setenv("FS_SPARK_CACHE", str(tmp_path / "packed"))
    assert cache.get_or_build("entry", lambda: [np.zeros(1)])[0].tolist() == [0, 1, 2]


def test_exporting_to_an_unwritable_directory_fails(loaded_entry, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="Cannot write the cache entry"):
        cache.export_entries(tmp_path / "file/packed")
