"""What only Slurm's commands know of a batch, which they keep in its attributes."""

from collections.abc import Callable
from functools import cache, partial
from itertools import count, takewhile

from ..model import Json
from ..text.indices import Indices


def as_attributes(name: str, value: str, longest: int = 4096) -> dict[str, str]:
    """The attributes that store this value. A long value is split over several."""
    pieces = [value[at : at + longest] for at in range(0, len(value), longest)]
    return {f"slurm_{name}{number or ''}": piece for number, piece in enumerate(pieces)}


def attributes_of(batch: Json) -> Callable[[str], str]:
    """Reads a value that only Slurm's commands use, by its name. All of a batch's tasks share one
    reader, which remembers."""
    if "read_attribute" not in batch:
        batch["read_attribute"] = cache(partial(_joined, batch["attributes"]))
    read: Callable[[str], str] = batch["read_attribute"]
    return read


def _joined(attributes: dict[str, str], name: str) -> str:
    pieces = (attributes.get(f"slurm_{name}{number or ''}", "") for number in count())
    return "".join(takewhile(bool, pieces))


def indices_of(batch: Json) -> Indices | None:
    """The array indices of a batch. One that did not come from sbatch is shown as an array of its
    job ids. A retry's jobs have lost their places in the array, and so stand alone."""
    array = attributes_of(batch)("array")
    if array and not batch["retry_of"]:
        indices = Indices.parse(array)
        added, after = batch["n_jobs"] - len(indices), indices.runs[-1][-1] + 1
        return Indices([*indices.runs, range(after, after + added)]) if added > 0 else indices
    return Indices([range(1, batch["n_jobs"] + 1)]) if batch["n_jobs"] > 1 and not array else None
