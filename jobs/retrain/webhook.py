"""Posts a notice to a Slack-style webhook. Its address is a secret, so no message repeats it."""

import html
import json
import logging
import os
import time
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydantic import HttpUrl, ValidationError

from scenelab.models.errors import InputError

log = logging.getLogger(__name__)

VARIABLE = "SCENELAB_NOTIFY"
PAUSES_SECONDS = (0, 2, 10)  # before each try
TIMEOUT_SECONDS = 10


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with a GET, and the notice would seem delivered."""

    def redirect_request(self, *arguments: object, **options: object) -> None:
        return None


def webhook_address(given: str | None) -> str | None:
    """Returns the given address, or else that in SCENELAB_NOTIFY. Refuses one that is no URL."""
    address = given or os.environ.get(VARIABLE)
    try:
        return str(HttpUrl(address)) if address else None
    except ValidationError:
        raise InputError(
            "--notify", "not an http or https URL.", "give the webhook's whole address."
        ) from None


def deliver(address: str, notice: dict[str, object], is_retried: bool = True) -> bool:
    """Posts a notice, and returns whether the webhook took it.

    It does not use urllib3's `Retry`, which logs the secret address at each failed try.
    """
    # Slack reads <…> as a link or a mention.
    content = json.dumps(notice | {"text": html.escape(str(notice["text"]), quote=False)}).encode()
    request = Request(address, content, {"Content-Type": "application/json", "User-Agent": "scenelab"})
    for pause in PAUSES_SECONDS if is_retried else PAUSES_SECONDS[:1]:
        time.sleep(pause)
        try:
            build_opener(_NoRedirects).open(request, timeout=TIMEOUT_SECONDS).close()
            return True
        except (OSError, HTTPException, ValueError) as error:
            cause = f"status {error.code}" if isinstance(error, HTTPError) else "no answer"
    log.warning("The webhook did not take a notice (%s). The next retraining sends it again", cause)
    return False
