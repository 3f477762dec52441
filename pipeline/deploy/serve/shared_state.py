"""The actor that a server's replicas share: the model to serve, and the counts of their answers."""

from scenelab.pipeline.deploy.serve.traffic import Traffic


class SharedState:
    """It holds the model as bytes, so its process needs no PyTorch."""

    def __init__(self, version: str, model: bytes) -> None:
        self.put(version, model)
        self._traffic: dict[str, Traffic] = {}

    def put(self, version: str, model: bytes) -> None:
        self._latest = version, model
        self._is_stale = False

    def mark_stale(self, is_stale: bool) -> None:
        self._is_stale = is_stale

    def is_stale(self) -> bool:
        return self._is_stale

    def other_than(self, version: str | None) -> tuple[str, bytes] | None:
        return None if version == self._latest[0] else self._latest

    def report(self, replica: str, traffic: Traffic) -> Traffic:
        """Stores a replica's traffic so far, and returns that of all replicas, past and present."""
        self._traffic[replica] = traffic
        return sum(self._traffic.values(), Traffic())
