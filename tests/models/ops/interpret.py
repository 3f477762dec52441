"""Prints the name of each Triton kernel that gives its plain version's result."""

from unittest.mock import patch

from kernel_cases import assert_matches, small_cases

from scenelab.models.nn.crf import gpu as crf
from scenelab.models.ops.scan import gpu as scan
from scenelab.models.ops.sweep import gpu as sweep


def check(case):
    assert_matches(case.launcher(*case.arguments), case.expected())
    print(case.name)


if __name__ == "__main__":
    cases = small_cases()
    for case in cases:
        check(case)
    # The interpreter is too slow for maps of several tiles, so the tiles shrink instead.
    with (
        patch.object(scan, "LARGEST_ROWS", 2),
        patch.object(crf, "LATTICE_ROUNDS", 4),
        patch.object(sweep, "LARGEST_ROWS", 2),
    ):
        for case in cases[:2] + [case for case in cases if case.name in ("lattice_gradient", "sweep")]:
            check(case)
