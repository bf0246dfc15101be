"""A long-lived session holds only the recent dictionaries, in its broadcasts and on its executors."""

from types import SimpleNamespace

import numpy as np

from fs_spark.engine.cluster import attach_cache
from fs_spark.native import cache


def test_evicted_dictionaries_leave_the_broadcasts_and_the_executors(monkeypatch):
    driver_entries = cache.get_entries()
    executor_entries = {}
    broadcasts = {}
    names = [f"dictionary-{index}" for index in range(20)]
    for name in names:
        monkeypatch.setattr(cache, "_entries", driver_entries)
        cache.get_or_load(name, lambda: [np.zeros(1)])
        task = attach_cache(cache.get_entries, broadcasts, lambda value: SimpleNamespace(value=value))
        monkeypatch.setattr(cache, "_entries", executor_entries)
        assert name in task()
    broadcast_names = {name for broadcast in broadcasts.values() for name in broadcast.value}
    expected_names = set(names[-cache.MAX_LOADED_DICTIONARIES :])
    assert set(filter(cache.is_evictable, broadcast_names)) == expected_names
    assert set(filter(cache.is_evictable, executor_entries)) == expected_names
