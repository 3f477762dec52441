"""How soon the command line answers when there is no work to do."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from timing import Row, milliseconds

COMMANDS = ["--help", "run --set train.epoch=1"]
REPEATS = 7


def rows() -> Iterator[Row]:
    program = Path(sys.executable).with_name("scenelab")
    calls = [partial(subprocess.run, [program, *words.split()], capture_output=True) for words in COMMANDS]
    for words, time in zip(COMMANDS, milliseconds(calls, REPEATS), strict=True):
        yield Row(f"`scenelab {words}`", f"{time:.0f} ms", target="≤ 1 s" + " **missed**" * (time > 1000))
