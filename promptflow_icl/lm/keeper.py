"""Runs a command for only as long as a process lives: keeper.py PARENT_PID COMMAND...

A parent that is killed with SIGKILL cannot clean up, so this small process watches for it. It
leads a process group of its own, and takes that whole group with it.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

_GRACE_SECONDS = 5


def keep(parent: int, command: list[str]) -> None:
    told_to_stop: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: told_to_stop.append(number))
    child = subprocess.Popen(command)
    try:
        while child.poll() is None and os.getppid() == parent and not told_to_stop:
            time.sleep(0.1)
        os.killpg(os.getpid(), signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            print(f"(exit status {child.wait(_GRACE_SECONDS)})", flush=True)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    keep(int(sys.argv[1]), sys.argv[2:])
