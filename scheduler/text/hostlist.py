"""Lists of nodes, as in `gpu[01-03,07],login`."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

MOST_NAMES = 65_536


def expand(text: str) -> list[str]:
    items = re.findall(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+", text)
    if re.sub(r"[\s,]", "", text) != "".join(items).replace(",", ""):
        raise ValueError(text)
    names = list(islice((name for item in items for name in _names(item)), MOST_NAMES + 1))
    if len(names) > MOST_NAMES:
        raise ValueError(text)
    return names


def _names(item: str) -> Iterator[str]:
    if not (match := re.fullmatch(r"(.*?)\[(.*?)\](.*)", item)):
        yield item
        return
    for part in match[2].split(","):
        first, _, last = part.partition("-")
        if not (numbers := range(int(first), int(last or first) + 1)):
            raise ValueError(item)
        for number in numbers:
            yield from (f"{match[1]}{number:0{len(first)}}{rest}" for rest in _names(match[3]))


def _split(name: str) -> tuple[str, str]:
    stem = name.rstrip("0123456789")
    return stem, name[len(stem) :]


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (_split(name)[0], int(_split(name)[1] or -1)))


def compress(names: Iterable[str]) -> str:
    """Write the names as a list with ranges, keeping their order."""
    items = []
    for (stem, is_numbered), alike in groupby(map(_split, names), lambda s: (s[0], bool(s[1]))):
        numbers = [number for _, number in alike]
        if not (is_numbered and numbers[1:]):
            items += [stem + number for number in numbers]
            continue
        runs: list[list[str]] = []
        for number in numbers:
            if runs and f"{int(runs[-1][-1]) + 1:0{len(runs[-1][0])}}" == number:
                runs[-1][1:] = [number]
            else:
                runs.append([number])
        items.append(f"{stem}[{','.join(map('-'.join, runs))}]")
    return ",".join(items)
