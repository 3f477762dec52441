"""The peak memory of a whole tree of processes, such as a driver with Ray's workers and actors.

Usage: peak_memory.py COMMAND [ARGUMENT]...
"""

import subprocess
import sys
import threading
from contextlib import suppress

import psutil


class PeakMemory:
    """Samples the memory of a process and all its descendants during a block. Shared pages count once."""

    def __init__(self, pid: int | None = None, pause: float = 0.2) -> None:
        self.bytes = 0
        self._pid = pid
        self._longest_pause = pause
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._thread.join()

    def _watch(self) -> None:
        pause = 0.02
        while not self._ended.wait(pause):
            # A short command needs frequent samples, and a long one its cores.
            pause = min(self._longest_pause, 1.2 * pause)
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(self._pid)
                used = [process.memory_info() for process in (root, *root.children(True))]
                private = sum(memory.rss - memory.shared for memory in used)
                self.bytes = max(self.bytes, private + max(memory.shared for memory in used))


if __name__ == "__main__":
    with subprocess.Popen(sys.argv[1:]) as command, PeakMemory(command.pid) as peak:
        command.wait()
    print(f"Peak memory of all processes: {peak.bytes / 1e9:.2f} GB", file=sys.stderr)
    sys.exit(command.returncode)
