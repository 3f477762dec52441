"""The failures that scenelab explains in one message, without a traceback."""

import errno
from importlib.util import find_spec


class ExplainedError(Exception):
    """Names what failed, why, and what to do. The command line exits with status 1."""

    exit_status = 1

    def __init__(self, subject: object, cause: str, fix: str) -> None:
        self.subject = str(subject)
        self.cause = cause
        self.fix = fix
        super().__init__(self.subject, cause, fix)

    def __str__(self) -> str:
        return f"{self.subject}: {self.cause}\nFix: {self.fix}"


class InputError(ExplainedError):
    """The user's file, name or setting is wrong. The command line exits with status 2."""

    exit_status = 2


class NoWeightsError(InputError):
    """A backbone's published weights cannot be downloaded."""


class NotFiniteError(ExplainedError):
    """A network's numbers overflowed."""


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def require_packages(command: str, extra: str, *modules: str) -> None:
    """Refuses `command` if any of the `modules` is missing, and names the `extra` that brings them."""
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(
            command,
            f"it needs {', '.join(missing)}.",
            f"run `pip install '.[{extra}]'` in scenelab's folder.",
        )
