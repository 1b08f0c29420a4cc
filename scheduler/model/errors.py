"""The errors that are meant for people, and so are shown without a traceback."""

from collections.abc import Sequence


class FairqError(Exception):
    """Its message is one line that names the cause."""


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


def invalid(field: str, cause: str, code: str = "invalid") -> Problem:
    return Problem(422, code, f"{field}: {cause}")


def not_found(what: str) -> Problem:
    return Problem(404, "not_found", f"there is no {what}")
