"""How Ray's workers tell the driver of their progress."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray.util.queue import Queue

from scenelab.pipeline.compute import nodes
from scenelab.pipeline.compute.executor import relay


@contextmanager
def event_queue(on_event: Callable[[Any], None]) -> Iterator[Queue]:
    """Yields a queue whose events a thread relays. When the block has ended, all have been relayed."""
    events = Queue(actor_options={"num_cpus": 0, "label_selector": nodes.this_node()})

    def listen() -> None:
        while (event := events.get()) is not None:
            relay(event, on_event)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield events
    finally:
        events.put(None)
        listener.join()
        events.shutdown(force=True)
