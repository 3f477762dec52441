"""Interleaved repeats, and the rows of the table that speed.py prints."""

import multiprocessing
import os
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Row(NamedTuple):
    what: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""


class ProgressClock:
    """A `progress` callback that notes, by stage, when each amount of work was reached."""

    def __init__(self) -> None:
        self.times: dict[str, dict[int, float]] = defaultdict(dict)

    def __call__(self, stage: str, done: int, total: int, detail: str) -> None:
        self.times[stage][done] = time.perf_counter()


def medians(measurements: Sequence[Callable[[], float]], repeats: int) -> list[float]:
    """They take turns, so that a change in the machine's speed meets them all."""
    rounds = [[measure() for measure in measurements] for _ in range(repeats)]
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def seconds(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def milliseconds(functions: Sequence[Callable[[], object]], repeats: int) -> list[float]:
    """The median time of each, after a call to warm up."""
    for function in functions:
        function()
    return medians([lambda function=function: 1000 * seconds(function) for function in functions], repeats)


def rate_after(first: int, ends: dict[int, float]) -> float:
    """Items a second, from the time at which each count of them was reached."""
    return (max(ends) - first) / (ends[max(ends)] - ends[first])


def peak_megabytes() -> float:
    """Of this process, on Linux. getrusage would count its parent's peak too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def cap_object_store(size: int) -> None:
    """In bytes. Call it before Ray is imported."""
    os.environ["RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"] = str(size)


def at_most(ratio: float, limit: float) -> tuple[str, str]:
    return f"{ratio:.2f}×", f"≤ {limit:g}×" + ("" if ratio <= limit else " **missed**")


def at_least(ratio: float, limit: float) -> tuple[str, str]:
    return f"{ratio:.2f}×", f"≥ {limit:g}×" + ("" if ratio >= limit else " **missed**")


def print_table(rows: Iterable[Row]) -> None:
    print("| what | scenelab | peer | ratio | target |\n|---|---:|---|---:|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """So that a Ray ends with its measurement, and takes nothing from the peer's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
