"""Weighted max-min fairness, by water-filling."""

from collections.abc import Mapping
from typing import NamedTuple, TypeVar

K = TypeVar("K")


class Claim(NamedTuple):
    """Someone who holds `held`, which is never taken away, and could use `wanted` more."""

    held: float
    wanted: float
    weight: float = 1.0


def water_fill(capacity: float, claims: Mapping[K, Claim]) -> dict[K, float]:
    """What each holds in all, once those who hold least for their weight have been raised
    together until the capacity or their demand runs out."""
    spare = capacity - sum(claim.held for claim in claims.values())
    # A claim takes water between two levels, at the rate of its weight.
    marks = sorted(
        mark
        for held, wanted, weight in claims.values()
        for mark in ((held / weight, weight), ((held + wanted) / weight, -weight))
    )
    level = rate = 0.0
    for next_level, change in marks if spare > 0 else ():
        needed = rate * (next_level - level)
        if needed > spare:
            level += spare / rate
            break
        spare -= needed
        level = next_level
        rate += change
    return {
        key: min(max(level * weight, held), held + wanted)
        for key, (held, wanted, weight) in claims.items()
    }
