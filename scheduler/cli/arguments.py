"""Arguments that several commands take."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial, wraps
from inspect import Signature, signature
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote

from typer import Argument, BadParameter, Option, Typer

from ..model import FairqError
from ..model.decoding import parse_field
from ..model.quantities import parse_duration
from . import completion
from .output import set_json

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
InstanceName = Annotated[
    str | None, Option(help="On this instance.", autocompletion=completion.instances)
]
Limit = Annotated[int, Option(min=1, help="Show at most this many.")]
Async = Annotated[bool, Option("--async", help="Print the request's id, and do not wait for it.")]


def _json_flag(as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False) -> None: ...


class Commands(Typer):
    """Each of its commands takes --json, which the functions of output.py obey."""

    def __init__(self, name: str = "", about: str = "") -> None:
        """With a name, they are the subcommands of a group."""
        super().__init__(**given(name=name or None, help=about or None), no_args_is_help=True)

    def add(
        self, *groups: Handler, has_json: bool = True, **options: Any
    ) -> Callable[[Handler], Handler]:
        """Add a command, with the parameters of `groups` too. Its `**flags` takes those."""

        def register(command: Handler) -> Handler:
            @wraps(command)
            def run(as_json: bool = False, **flags: Any) -> None:
                set_json(as_json)
                command(**flags)

            sources = (command, *groups, _json_flag) if has_json else (command, *groups)
            found = [flag for each in sources for flag in signature(each).parameters.values()]
            flags = [f.replace(kind=f.KEYWORD_ONLY) for f in found if f.kind != f.VAR_KEYWORD]
            run.__signature__ = Signature(flags)  # type: ignore[attr-defined]
            run.__annotations__ = {flag.name: flag.annotation for flag in flags}
            return self.command(**options)(run)

        return register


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

    def path_of(self, group: str | None) -> str:
        if group and self.job is not None:
            raise FairqError("--group goes with a batch, as in: 12 --group qc")
        return self.path + (f"/groups/{quote(group, safe='')}" if group else "")


def count_or_column(text: str, expected: str = "a whole number") -> int | str:
    """A placeholder, such as `{cores}`, stays text until a line or row fills it in."""
    if "{" in text:
        return text
    if not re.fullmatch(r"\s*[+-]?\d+\s*", text):
        raise BadParameter(f"{text!r} is not {expected}")
    return int(text)


def gpus_or_column(text: str) -> float | str:
    """Such as 2, 0.25 or 1/3."""
    if part := re.fullmatch(r"\s*(?:(\d*\.\d+)|(\d{1,4})/([1-9]\d{0,3}))\s*", text, re.ASCII):
        amount = float(part[1]) if part[1] else int(part[2]) / int(part[3])
        return int(amount) if amount.is_integer() else amount
    return count_or_column(text, "a whole number, or a part of one such as 0.25")


gpu_count = partial(Option, parser=gpus_or_column, metavar="NUMBER")
number = partial(Option, parser=count_or_column, metavar="INTEGER")


def as_list(amounts: str | None) -> str | list[str] | None:
    """`4Gi,8Gi` is a list. `1,5h` may have a decimal comma, so the server refuses it."""
    items = [item.strip() for item in (amounts or "").strip("[] ").split(",")]
    return items if items[1:] and not any(map(str.isdecimal, items)) else amounts


def parse_pairs(option: str, pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or ():
        if "=" not in pair[1:]:
            raise FairqError(f"{option} takes NAME=VALUE, not {pair!r}")
    return dict(pair.split("=", 1) for pair in pairs or ())


def parse_counts(option: str, pairs: list[str] | None) -> dict[str, int | str]:
    """A name alone counts one."""
    counts = parse_pairs(option, [pair if "=" in pair else f"{pair}=1" for pair in pairs or ()])
    for name, count in counts.items():
        if not ("{" in count or re.fullmatch(r"\s*\d{1,10}\s*", count, re.ASCII)):
            raise FairqError(f"{option} takes NAME=COUNT with a whole number, not {name}={count}")
    return {name.strip(): count if "{" in count else int(count) for name, count in counts.items()}


def parse_time(option: str, text: str, since: datetime | None = None) -> datetime:
    """One without a zone is local. `+2h` counts from `since`, or else from now."""
    now, text = datetime.now().astimezone(), text.strip()
    if text.lower() == "now":
        return now
    try:
        if text.startswith("+"):
            later = parse_field(option, parse_duration, text[1:])
            return (since or now) + timedelta(milliseconds=later)
        return datetime.fromisoformat(re.sub(r" *UTC$", "Z", text.upper())).astimezone()
    except (ValueError, OverflowError):
        forms = "2027-01-09 08:00, 2027-01-09T08:00Z, +2h or now"
        raise FairqError(f"{option} takes a time such as {forms}, not {text[:40]!r}") from None


def parse_span(start: str | None, until: str | None) -> dict[str, str]:
    """`--from` and `--until`, as the API takes them. `+4h` counts from the first."""
    begins = parse_time("--from", start) if start else None
    times = {"from": begins, "until": parse_time("--until", until, begins) if until else None}
    return {name: time.isoformat() for name, time in times.items() if time}


def given(**options: object) -> dict[str, Any]:
    """The options that the user set: those that are neither None nor an empty mapping."""
    return {name: value for name, value in options.items() if value not in (None, {})}
