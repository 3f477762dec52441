"""The server as an application that Ray Serve builds from a configuration, as for KubeRay's RayService.

No command stays running there, so a deployment follows the alias, and Ray Serve restarts it if it is lost.
"""

import threading

from pydantic import BaseModel, Field
from ray import serve

from scenelab.pipeline.deploy.serve.deployment import Deployment
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.ray_serve import pickled, replicas_of
from scenelab.pipeline.deploy.serve.shared_state import SharedState
from scenelab.pipeline.deploy.serve.stage import Follower
from scenelab.pipeline.storage.workspace import Workspace


class Arguments(BaseModel, extra="forbid"):
    """The application's `args`. The workspace and MLflow are found in the environment."""

    model: str
    replicas: int = Field(1, ge=1)
    gpu: bool = False
    crf: bool = True
    limits: RequestLimits = RequestLimits()


class FollowedState(SharedState):
    def __init__(self, model: str, crf: bool) -> None:
        follower = Follower(Workspace.at(), model, crf)
        version, loaded = follower.first()
        super().__init__(version, pickled(loaded))
        deployment = Deployment(lambda version, model: self.put(version, pickled(model)), self.mark_stale)
        threading.Thread(target=follower.follow, args=(deployment, threading.Event()), daemon=True).start()


def application(arguments: Arguments) -> serve.Application:
    state = serve.deployment(
        FollowedState, ray_actor_options={"num_cpus": 0}, logging_config={"enable_access_log": False}
    )
    followed = state.bind(arguments.model, arguments.crf)
    return replicas_of(followed, arguments.limits, arguments.replicas, arguments.gpu)
