"""Limits on what clients and workers may send. docs/reference/limits.md lists them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

from .errors import FairqError, Problem
from .keys import STRIDE
from .quantities import format_size, parse_duration, parse_size

# These are part of the API's own shape.
MOST_JOBS: Final = STRIDE - 1
CHUNK_BYTES: Final = 4 * 2**20
# It is sent to MySQL in hexadecimal, within a packet of 16 MiB.
STORED_CHUNK_BYTES: Final = 7 * 2**20
JOBS_AWAITED = 5_000
PAGE_SIZE: Final = 1_000
WAIT_SECONDS: Final = 3_600
SECRET_CHARACTERS: Final = 16_384
SLOWEST_BYTES_A_SECOND: Final = 10_000
NO_QUOTA: Final = 2**60


@dataclass
class Limits:
    """Those that `--limit` changes."""

    body_bytes: int = 64 * 2**20
    upload_bytes: int = 2**30
    job_spec_bytes: int = 2 * 2**20
    file_bytes: int = 2**40
    storage_bytes: int = NO_QUOTA
    reserved_bytes: int = 256 * 2**20
    entries_per_update: int = 5_000_000
    kinds_per_update: int = 10_000
    dependencies_per_update: int = 20_000_000
    jobs_per_batch: int = 10_000_000
    queued_jobs_per_user: int = 50_000_000
    secrets_per_user: int = 256
    tokens_per_user: int = 256
    schedules_per_user: int = 100
    requests_per_second: int = 2_000
    open_requests_per_user: int = 2_000
    silence_seconds: int = 60
    database_seconds: int = 20
    worker_message_bytes: int = 16 * 2**20

    def change(self, given: Mapping[str, str]) -> None:
        for name, text in given.items():
            if (field := name.replace("-", "_")) not in vars(self):
                raise FairqError(f"--limit: there is no {name}; there are {', '.join(vars(self))}")
            try:
                value = _parse(field, text)
            except ValueError as error:
                raise FairqError(f"--limit {name}: {error}") from None
            if not 0 < value <= _HIGHEST.get(field, 2**62):
                raise FairqError(
                    f"--limit {name}: must be from 1 to {_HIGHEST.get(field, 2**62):,}"
                )
            setattr(self, field, value)

    def check(self, name: str, amount: int, what: str) -> None:
        if amount > (most := getattr(self, name)):
            shown = format_size(most) if name.endswith("_bytes") else f"{most:,}"
            raise Problem(413, "too_large", f"{what} may be at most {shown} (the limit {name})")


def _parse(field: str, text: str) -> int:
    if field.endswith("_bytes"):
        return parse_size(text)
    if field.endswith("_seconds"):
        return parse_duration(text) // 1000
    if not re.fullmatch(r"\d+|\d{1,3}([,_]\d{3})+", text):
        raise ValueError(f"expected a whole number, not {text[:40]!r}")
    return int(text.replace(",", ""))


_HIGHEST = {"jobs_per_batch": MOST_JOBS, "job_spec_bytes": STORED_CHUNK_BYTES // 2}

# Set once, when a server starts.
LIMITS: Final = Limits()
