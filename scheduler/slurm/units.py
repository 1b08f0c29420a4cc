"""Slurm's ways to write lengths of time, moments, sizes and signals."""

import os
import re
import signal
import time
from datetime import datetime, timedelta
from functools import cache, lru_cache
from itertools import groupby

MIB = 2**20
_NO_LIMIT = ("infinite", "unlimited", "-1")
_SIZES = {"K": 2**10, "M": MIB, "G": 2**30, "T": 2**40, "P": 2**50}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}


def parse_limit(text: str) -> int | None:
    """A time limit in seconds, rounded up to whole minutes, or None if there is no limit."""
    if text.lower() in _NO_LIMIT:
        return None
    if not (match := re.fullmatch(r"(?:(\d{1,5})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)):
        raise ValueError(text)
    parts = [*map(int, match[2].split(":"))]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86_400 + sum(map(int.__mul__, parts, units))
    return -(-seconds // 60) * 60 or None


def format_length(seconds: float, is_full: bool = False) -> str:
    """Write a length of time. With `is_full`, the hours are written even if there are none."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days or is_full:
        return f"{days}-" * bool(days) + f"{hour:02}:{minute:02}:{second:02}"
    return f"{hour}:{minute:02}:{second:02}" if hour else f"{minute}:{second:02}"


def format_limit(seconds: float | None, is_full: bool = False) -> str:
    return format_length(seconds, is_full) if seconds else "UNLIMITED"


def parse_size(text: str) -> int:
    """A size in bytes, rounded up to whole MiB. A number without a unit counts MiB."""
    if not (match := re.fullmatch(r"(\d{1,12})(?:([KMGT])B?)?", text.upper(), re.ASCII)):
        raise ValueError(text)
    return -(-int(match[1]) * _SIZES[match[2] or "M"] // MIB) * MIB


def format_size(size: float, unit: str | None = None, smallest: str = "M") -> str:
    """Write a size in `unit`, or else in the largest unit in which it is a multiple of 0.5."""
    if not size:
        return "0"
    fitting = (u for u in "PTGM" if size >= _SIZES[u] and not size % (_SIZES[u] // 2))
    unit = unit or next(fitting, smallest)
    amount = size / _SIZES[unit] if unit != smallest else size // _SIZES[unit]
    return f"{amount:.0f}{unit}" if amount == int(amount) else f"{amount:.2f}{unit}"


def parse_moment(text: str, is_past: bool = False) -> float:
    """A time of day without a date is its next occurrence or, with `is_past`, today's."""
    now, text = datetime.now().replace(microsecond=0), text.strip().lower()
    if shift := re.fullmatch(
        r"now(?:([+-]\d{1,9}) ?(?:(s|m|h|d|w)(?:econd|inute|our|ay|eek)?s?)?)?", text
    ):
        return time.time() + int(shift[1] or 0) * _SECONDS[shift[2] or "s"]
    day, text = _take_day(text, now)
    clock = re.fullmatch(r"(\d\d?)(?::(\d\d)(?::(\d\d))?|(?= ?[ap]m)) ?([ap]m)?", text)
    if not (clock or text in _HOURS or (day and not text)):
        raise ValueError(text)
    hour, minute, second = map(int, clock.groups("0")[:3]) if clock else (_HOURS.get(text, 0), 0, 0)
    if clock and clock[4]:
        hour = hour % 12 + 12 * (clock[4] == "pm")
    moment = (day or now).replace(hour=hour, minute=minute, second=second)
    return (moment + timedelta(days=not (day or is_past) and moment < now)).timestamp()


def _take_day(text: str, now: datetime) -> tuple[datetime | None, str]:
    """Returns the day that the text names, if any, and the rest of the text."""
    if named := re.search(r"today|tomorrow", text):
        return now + timedelta(days=named[0] == "tomorrow"), text.replace(named[0], "").strip()
    if iso := re.match(r"(\d{4})-(\d\d?)-(\d\d?)[t ]?", text):
        return datetime(int(iso[1]), int(iso[2]), int(iso[3])), text[iso.end() :]
    if short := re.match(r"(\d\d)[/.]?(\d\d)(?:[/.]?(\d\d))?(?:-|$)", text):
        year = 2000 + int(short[3]) if short[3] else now.year
        return datetime(year, int(short[1]), int(short[2])), text[short.end() :]
    return None, text


@lru_cache(maxsize=256)  # The columns of a row ask for the same few times.
def seconds_of(moment: str | None) -> float | None:
    """Convert one of the API's times to seconds since 1970."""
    return datetime.fromisoformat(moment).timestamp() if moment else None


def for_the_api(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(max(0, moment)))


def format_moment(moment: float | None, otherwise: str = "Unknown") -> str:
    return otherwise if moment is None else _format_second(int(moment))


@lru_cache(maxsize=256)
def _format_second(second: int) -> str:
    form = os.environ.get("SLURM_TIME_FORMAT", "")
    return time.strftime(form if "%" in form else "%Y-%m-%dT%H:%M:%S", time.localtime(second))


def parse_signal(text: str) -> str:
    """The name, without SIG, of a signal that is given by name or by number."""
    name = text.strip().upper().removeprefix("SIG")
    try:
        found = signal.Signals(int(name)) if name.isdigit() else signal.Signals[f"SIG{name}"]
    except KeyError:
        raise ValueError(text) from None
    return found.name.removeprefix("SIG")


def format_counts(counts: list[int]) -> str:
    """Write a count for each node as Slurm does: `2(x3),1` stands for 2, 2, 2 and 1."""
    runs = ((count, len(list(alike))) for count, alike in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


@cache
def parse_counts(text: str) -> tuple[int, ...]:
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return tuple(int(count) for count, times in runs for _ in range(int(times or 1)))
