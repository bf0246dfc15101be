from tests.support import posix_only, run_command

SCRIPT = """
import os, signal, threading, time
from fs_spark.native import cache

def hold_lock():
    with cache.lock:
        lock_acquired.set()
        time.sleep(0.5)

lock_acquired = threading.Event()
threading.Thread(target=hold_lock).start()
lock_acquired.wait()
if not (pid := os.fork()):
    signal.alarm(10)
    cache.get_entries()
    os._exit(0)
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""


@posix_only("Windows has no fork")
def test_a_child_forked_during_a_build_can_use_the_cache():
    assert run_command("-c", SCRIPT, program="python").stdout.strip() == "0"
