"""Arguments that several commands take."""

import re
from collections.abc import Callable
from inspect import Signature, signature
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from ..model import FairqError
from . import completion

Text = str | None
Texts = list[str] | None
Handler = Callable[..., None]
Batch = Annotated[int, Argument(autocompletion=completion.batches, show_default=False)]
BatchOrJob = Annotated[
    str, Argument(metavar="BATCH[.JOB]", autocompletion=completion.batches, show_default=False)
]
UserName = Annotated[str | None, Option(help="This user's.", autocompletion=completion.users)]
ProjectName = Annotated[str | None, Option(help="The project.", autocompletion=completion.projects)]
PoolName = Annotated[str | None, Option(help="The pool.", autocompletion=completion.pools)]
Limit = Annotated[int, Option(min=1, help="Show at most this many.")]
Async = Annotated[bool, Option("--async", help="Print the request's id, and do not wait for it.")]


def with_flags(*groups: Handler) -> Callable[[Handler], Handler]:
    """Give a command the parameters of these functions too. Its `**flags` takes them."""

    def extend(command: Handler) -> Handler:
        found = [f for each in (command, *groups) for f in signature(each).parameters.values()]
        flags = [f.replace(kind=f.KEYWORD_ONLY) for f in found if f.kind != f.VAR_KEYWORD]
        command.__signature__ = Signature(flags)  # type: ignore[attr-defined]
        command.__annotations__ = {flag.name: flag.annotation for flag in flags}
        return command

    return extend


class Target(NamedTuple):
    batch: int
    job: int | None

    @classmethod
    def parse(cls, text: str) -> "Target":
        match = re.fullmatch(r"(\d{1,18})(?:\.(\d{1,18}))?", text, re.ASCII)
        if not match:
            raise FairqError(f"expected a batch, such as 12, or a job, such as 12.7, not {text!r}")
        return cls(int(match[1]), int(match[2]) if match[2] else None)

    @property
    def path(self) -> str:
        return f"/batches/{self.batch}" + ("" if self.job is None else f"/jobs/{self.job}")


def parse_pairs(option: str, pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair[1:]:
            raise FairqError(f"{option} takes NAME=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())


def given(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, {})}
