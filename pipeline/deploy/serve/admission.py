"""Refuses an upload, before its body is read, if the queue is full, and counts each answer."""

import asyncio
import time
from collections.abc import Callable
from urllib.parse import quote

from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scenelab.pipeline.deploy.serve.answers import Served
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.traffic import Traffic

VERSION_HEADER = "X-Model-Version"


class Admission:
    """ASGI middleware. A request keeps the model that was current when it came, as `request.state.served`."""

    def __init__(
        self, app: ASGIApp, current: Callable[[], Served], limits: RequestLimits, traffic: Traffic
    ) -> None:
        self.app = app
        self.current = current
        self.limits = limits
        self.traffic = traffic
        self.held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        served = self.current()
        started = time.monotonic()
        status = 500
        is_upload = scope["method"] == "POST"
        scope["state"] = {**scope.get("state", {}), "served": served}

        async def send_named(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message)[VERSION_HEADER] = quote(served.version, safe="/:@")
            await send(message)

        try:
            await (self._upload if is_upload else self.app)(scope, receive, send_named)
        except asyncio.CancelledError:
            status = 499  # as web servers log a client that has left
            raise
        finally:
            if is_upload:
                self.traffic.count(served.version, status, time.monotonic() - started)

    async def _upload(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.held >= self.limits.max_queue:
            refusal = JSONResponse(
                {"detail": "The server is busy. Try again shortly."}, 503, {"Retry-After": "1"}
            )
            return await refusal(scope, receive, send)
        self.held += 1
        try:
            await self.app(scope, self._limited(receive, Headers(scope=scope)), send)
        finally:
            self.held -= 1

    def _limited(self, receive: Receive, headers: Headers) -> Receive:
        """Limits an upload's size and time. Errors arise where FastAPI reads it, and so become answers."""
        limits = self.limits
        stated = int(headers.get("content-length", 0))
        most = 1e6 * limits.max_megabytes
        deadline = asyncio.get_running_loop().time() + limits.upload_seconds
        size = 0

        async def limited() -> Message:
            nonlocal size
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive() if stated <= most else {}
            except TimeoutError:
                raise HTTPException(408, f"The upload took more than {limits.upload_seconds:g} s.") from None
            size += len(message.get("body", b""))
            if max(size, stated) > most:
                raise HTTPException(413, f"The upload has more than {limits.max_megabytes:g} MB. Send less.")
            return message

        return limited
