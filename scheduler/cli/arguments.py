"""Arguments that several commands take."""

import re
from typing import NamedTuple

from ..client.connection import Connection
from ..client.login import current_login
from ..model.errors import FairqError


def connect() -> Connection:
    return Connection(current_login())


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


def given(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value not in (None, {})}
