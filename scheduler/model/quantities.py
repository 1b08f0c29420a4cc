"""Cores, sizes and durations: from what people write to millicores, bytes and milliseconds."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from functools import lru_cache

_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})(?:[eE][+-]?\d{1,2})?"
_QUANTITY = re.compile(rf"\s*({_NUMBER})\s*([a-zA-Z]*)\s*", re.ASCII)
# As Slurm writes them. Without days, two numbers could be hours or minutes.
_CLOCK = re.compile(r"(?:(\d{1,5})-|(?=.*:.*:))(\d{1,6})(?::([0-5]?\d))?(?::([0-5]?\d))?", re.ASCII)
# ISO 8601, which is how a timedelta is sent.
_PERIOD = re.compile(r"P(\d+D)?(?:T(\d+H)?(\d+M)?([\d.]+S)?)?", re.ASCII)
LONGEST_DURATION_TEXT = 100

_CPU_UNITS = {"": 1000, "m": 1}
_DURATION_UNITS = {"": 1000, "ms": 1} | {
    name: length
    for length, names in (
        (1000, "s sec secs second seconds"),
        (60_000, "m min mins minute minutes"),
        (3_600_000, "h hr hrs hour hours"),
        (86_400_000, "d day days"),
        (604_800_000, "w week weeks"),
    )
    for name in names.split()
}
_SIZE_UNITS = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}

MAX_CPU = 1_000_000_000
MAX_SIZE = 2**60
MAX_DURATION = 3650 * _DURATION_UNITS["d"]


@lru_cache(maxsize=256)
def parse_cpu(value: float | str) -> int:
    return _parse(value, _CPU_UNITS, 'cores, such as 2, 0.25 or "250m"', MAX_CPU, "1000000")


def parse_size(value: float | str) -> int:
    text = str(value).lower()
    if not text[-1:].isalpha() and (match := _QUANTITY.fullmatch(text)) and not match[2]:
        raise ValueError(
            f"a bare number is ambiguous; add a unit, as in {match[1]}M or {match[1]}Gi"
        )
    return _parse(text, _SIZE_UNITS, "a size, such as 512M, 4G or 4Gi", MAX_SIZE, "1024Pi")


def parse_duration(value: float | str, *, allow_zero: bool = False) -> int:
    expected = "seconds, or a duration such as 90s, 1h30m, 2d or 01:30:00"
    if isinstance(value, str) and (length := _add_up(value.strip())) is not None:
        value = f"{length}ms" if length else "0"
    return _parse(value, _DURATION_UNITS, expected, MAX_DURATION, "3650d", allow_zero)


def _add_up(text: str) -> int | None:
    """The milliseconds of a duration that has units, or several parts."""
    if len(text) > LONGEST_DURATION_TEXT:
        return None
    if two := re.fullmatch(r"(\d+):(\d\d?)", text):
        readings = "{0}h{1}m or {0}m{1}s".format(*map(int, two.groups()))
        raise ValueError(f"{text} is ambiguous; write {readings}")
    if re.fullmatch(r"[\d.]+\s*M", text):
        raise ValueError(f"{text} could be minutes or months; write {text.lower()} for minutes")
    if clock := _CLOCK.fullmatch(text):
        text = "{}d{}h{}m{}s".format(*clock.groups("0"))
    elif period := _PERIOD.fullmatch(text):
        text = "".join(period.groups(""))
    parts = _QUANTITY.findall(text := text.lower())
    if (
        not parts
        or _QUANTITY.sub("", text)
        or not all(u in _DURATION_UNITS and u for _, u in parts)
    ):
        return None
    return math.ceil(sum(Decimal(amount) * _DURATION_UNITS[unit] for amount, unit in parts))


def _parse(
    value: float | str,
    units: Mapping[str, int],
    expected: str,
    most: int,
    most_text: str,
    allow_zero: bool = False,
) -> int:
    # Decimal, because 0.07 * 1000 in floating point would round up to 71.
    amount: Decimal | int
    if not isinstance(value, str) and Decimal(value).is_finite():
        amount = Decimal(str(value)) * units[""]
    elif (match := _QUANTITY.fullmatch(str(value))) and match[2] in units:
        amount = (int if match[1].isdigit() else Decimal)(match[1]) * units[match[2]]
    else:
        raise ValueError(f"expected {expected}, not {str(value)[:40]!r}")
    if amount < 0 or (amount == 0 and not allow_zero):
        raise ValueError(f"must be {'0 or more' if allow_zero else 'more than 0'}, not {value}")
    if amount > most:
        raise ValueError(f"must be at most {most_text}")
    return math.ceil(amount)


def cores(millicores: float) -> float:
    """Millicores as cores, whole where they can be."""
    rounded = round(millicores)
    return rounded // 1000 if rounded % 1000 == 0 else rounded / 1000


def format_cores(millicores: int) -> str:
    return "1 core" if millicores == 1000 else f"{cores(millicores)} cores"


def format_duration(ms: int) -> str:
    """Exactly, and as `parse_duration` reads it: 2d, 1h30m or 0.5s."""
    parts = []
    for unit in "dhm":
        count, ms = divmod(ms, _DURATION_UNITS[unit])
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) + (f"{ms / 1000:g}s" if ms or not parts else "")


def format_size(size: int) -> str:
    for unit in ("Pi", "Ti", "Gi", "Mi", "Ki"):
        if size >= (scale := _SIZE_UNITS[unit.lower()]):
            return f"{round(size / scale, 2):g}{unit}"
    return f"{size}B"
