"""What a server in this process and one on Ray Serve have in common."""

import errno
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from scenelab.models.errors import InputError
from scenelab.models.inference.shared_passes import share_passes
from scenelab.models.model import Model
from scenelab.pipeline.compute.model_threads import place_network


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = 8000
    route: str = "/"

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{self.port}{self.route.rstrip('/')}"

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            is_taken = error.errno in (errno.EADDRINUSE, errno.EACCES)
            fix = "give another --port." if is_taken else "correct --host."
            reason = str(error.strerror).partition(" (")[0]
            raise InputError(self.url, f"it cannot listen there ({reason}).", fix) from error


class Deployment(NamedTuple):
    change: Callable[[str, Model], None]
    """Gives the replicas another version and its model."""
    mark_stale: Callable[[bool], None]
    """Tells the replicas whether their model may no longer be the one that the alias means."""


def make_ready(model: Model, on_gpu: bool, cores: int) -> int:
    """Puts the model on its device, and returns how many threads should feed it."""
    threads = place_network(model.network, on_gpu, cores)
    if on_gpu:
        share_passes(model.network)
    model.warm_up()
    return threads
