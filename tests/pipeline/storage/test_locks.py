import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from services import wait_until

from scenelab.models.errors import ExplainedError, InputError
from scenelab.pipeline.storage.locks import locked


def lease(workspace, seconds=3):
    return locked(workspace.run("a"), "it is busy.", "wait.", seconds)


def test_a_held_lease_is_refused_and_a_released_one_is_free(bucket):
    with lease(bucket), pytest.raises(InputError, match="it is busy"), lease(bucket):
        pass
    with lease(bucket, seconds=1000):
        assert len((bucket.store / "runs/.a.lock").entries()) == 1


def test_a_killed_holders_lease_is_taken_over(bucket):
    (bucket.store / "runs/.a.lock/dead").write_bytes(b"")
    with lease(bucket, seconds=1):
        assert (bucket.store / "runs/.a.lock/dead.revoked").exists()


def test_rivals_that_start_together_never_hold_it_together(bucket):
    inside, most = [], []

    def contend():
        try:
            with lease(bucket):
                inside.append(1)
                time.sleep(0.2)
                most.append(len(inside))
                inside.pop()
        except InputError:
            pass

    threads = [threading.Thread(target=contend) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert set(most) == {1}


@pytest.mark.parametrize("in_thread", [False, True])
def test_a_holder_that_was_taken_for_dead_stops_with_an_error(bucket, in_thread):
    def hold():
        with lease(bucket, seconds=1):
            (claim,) = (bucket.store / "runs/.a.lock").glob("*")
            claim.with_suffix(".revoked").write_bytes(b"")
            wait_until(lambda: False, 60)

    with ThreadPoolExecutor(1) as pool, pytest.raises(ExplainedError, match="another process took over"):
        pool.submit(hold).result() if in_thread else hold()
