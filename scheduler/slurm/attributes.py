"""What only Slurm's commands know of a batch, which they keep in its attributes."""

from collections.abc import Callable
from itertools import count, takewhile

from ..model import Json
from ..text.indices import Indices


def as_attributes(name: str, value: str, longest: int = 4096) -> dict[str, str]:
    """The attributes that store this value. A long value is split over several."""
    pieces = [value[at : at + longest] for at in range(0, len(value), longest)]
    return {f"slurm_{name}{number or ''}": piece for number, piece in enumerate(pieces)}


class _Joined(dict[str, str]):
    """Each value by its name, joined from its pieces when it is first asked for."""

    def __init__(self, stored: dict[str, str]) -> None:
        self._stored = stored

    def __missing__(self, name: str) -> str:
        pieces = (self._stored.get(f"slurm_{name}{number or ''}", "") for number in count())
        return self.setdefault(name, "".join(takewhile(bool, pieces)))


def attributes_of(batch: Json) -> Callable[[str], str]:
    """Reads a value that only Slurm's commands use. All of a batch's tasks share one reader."""
    if "read_attribute" not in batch:
        batch["read_attribute"] = _Joined(batch["attributes"]).__getitem__
    read: Callable[[str], str] = batch["read_attribute"]
    return read


def indices_of(batch: Json) -> Indices | None:
    """The array indices of a batch. One that did not come from sbatch is shown as an array of its
    job ids. A retry's jobs have lost their places in the array, and so stand alone."""
    array = attributes_of(batch)("array")
    if array and not batch["retry_of"]:
        indices = Indices.parse(array)
        added, after = batch["n_jobs"] - len(indices), indices.runs[-1][-1] + 1
        return Indices([*indices.runs, range(after, after + added)]) if added > 0 else indices
    return Indices([range(1, batch["n_jobs"] + 1)]) if batch["n_jobs"] > 1 and not array else None
