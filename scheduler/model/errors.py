"""The errors that are meant for people, and so are shown without a traceback."""

from collections.abc import Sequence
from os import PathLike
from typing import TypeVar

T = TypeVar("T")

# The media type of a refusal, by which it is told from a proxy's.
PROBLEM = "application/problem+json"
# The header by which a server that speaks TLS refuses plain HTTP.
USE_HTTPS = "Fairq-Use-Https"
DISK_IS_FULL = "the disk of the server's database is nearly full: batches or files must be deleted"


class FairqError(Exception):
    """Its message is one line that names the cause."""

    exit_code = 1


class UnfitMachine(FairqError):
    """Starting again would not help, and the shipped systemd unit knows that by its code."""

    exit_code = 78


class Problem(FairqError):
    """A refusal, as the API sends it and as the client raises it."""

    def __init__(
        self, status: int, code: str, detail: str, candidates: Sequence[int | str] = ()
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.detail = detail
        self.candidates = candidates


class WrongToken(Problem):
    """A good token, on a route that is not for its kind of holder."""

    def __init__(self, detail: str) -> None:
        super().__init__(403, "forbidden", detail)


def cause_of(error: BaseException | None) -> str:
    """Without the "[Errno 2]" of Python's own words."""
    return getattr(error, "strerror", None) or str(error) or "it gave no reason"


def describe_error(error: BaseException) -> str:
    """With the file that it is about."""
    name = getattr(error, "filename", None)
    return f"{name}: {cause_of(error)}" if isinstance(name, str | PathLike) else cause_of(error)


def invalid(field: str, cause: str, code: str = "invalid") -> Problem:
    return Problem(422, code, f"{field}: {cause}")


def not_found(what: str) -> Problem:
    return Problem(404, "not_found", f"there is no {what}")


def existing(found: T | None, what: str) -> T:
    """Gives what was looked up, or refuses with 404 if there is none."""
    if found is None:
        raise not_found(what)
    return found
