"""The numbers of an array's jobs, written as in `1-7:2,20`."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, pairwise

_RUN = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::(\d{1,9}))?)?", re.ASCII)


def parse_runs(text: str) -> list[range]:
    runs = []
    for part in text.split(","):
        if not (match := _RUN.fullmatch(part.strip())):
            raise ValueError(f"expected numbers and ranges, such as 1-7:2,20, not {part[:40]!r}")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first or not step:
            raise ValueError(f"the range {part} has no numbers")
        runs.append(range(first, last + 1, step))
    return runs


def format_runs(runs: Iterable[range]) -> str:
    return ",".join(map(_format_run, runs))


def _format_run(run: range) -> str:
    if len(run) == 1:
        return str(run[0])
    return f"{run[0]}-{run[-1]}:{run.step}" if run.step > 1 else f"{run[0]}-{run[-1]}"


def joined(runs: Iterable[range]) -> list[range]:
    """Merge rising ranges wherever one counts on from the one before."""
    result: list[range] = []
    for run in (range(run[0], run[0] + 1) if len(run) == 1 else run for run in runs):
        if result and result[-1].step == run.step == 1 and result[-1].stop == run.start:
            result[-1] = range(result[-1].start, run.stop)
        else:
            result.append(run)
    return result


class Indices:
    """An array's indices, in rising order. A job's rank is its position among them, from 0."""

    def __init__(self, runs: list[range]) -> None:
        if any(later[0] <= earlier[-1] for earlier, later in pairwise(runs)):
            raise ValueError("each number must be more than the one before")
        self.runs, self._ranks = runs, [0, *accumulate(map(len, runs))]

    @classmethod
    def parse(cls, text: str) -> "Indices":
        return cls(parse_runs(text))

    def __len__(self) -> int:
        return self._ranks[-1]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.runs)

    def __getitem__(self, rank: int) -> int:
        at = bisect_right(self._ranks, rank) - 1
        return self.runs[at][rank - self._ranks[at]]

    def rank_of(self, index: int) -> int | None:
        at = bisect_right(self.runs, index, key=lambda run: run.start) - 1
        is_ours = at >= 0 and index in self.runs[at]
        return self._ranks[at] + self.runs[at].index(index) if is_ours else None

    def at(self, ranks: range) -> list[range]:
        first, end = (bisect_right(self._ranks, rank) for rank in (ranks.start, ranks.stop - 1))
        return [
            run[max(0, ranks.start - before) : ranks.stop - before]
            for run, before in zip(
                self.runs[first - 1 : end], self._ranks[first - 1 :], strict=False
            )
        ]
