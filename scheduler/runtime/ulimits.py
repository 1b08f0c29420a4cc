"""A submitter's `ulimit`s, which go along with a job from Slurm's commands."""

import resource
from collections.abc import Iterable, Sequence

VARIABLE = "FAIRQ_ULIMITS"
# CPU and NPROC stay behind: what a runner and its account have already used would count in them.
NAMES = ("AS", "CORE", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "RSS", "STACK")

Limits = list[tuple[int, int]]


def _number_of(name: str) -> int:
    return int(getattr(resource, f"RLIMIT_{name}"))


def own_limits(names: Iterable[str] = NAMES) -> str:
    """This process's soft limits, as in `STACK=8388608,CORE=0`."""
    return ",".join(f"{name}={resource.getrlimit(_number_of(name))[0]}" for name in names)


def parse_limits(text: str) -> Limits:
    """Read what `own_limits` wrote. Skip other items, since any client can set the variable."""
    pairs = (item.partition("=")[::2] for item in text.split(","))
    return [
        (_number_of(name), int(soft))
        for name, soft in pairs
        if name in NAMES and (soft == "-1" or (soft.isdecimal() and len(soft) < 19))
    ]


def set_soft_limits(limits: Iterable[Sequence[int]]) -> Limits:
    """Set each as far as its hard limit allows, and return them as they were."""
    before = []
    for number, wanted in limits:
        soft, hard = resource.getrlimit(number)
        if hard != resource.RLIM_INFINITY and not 0 <= wanted <= hard:
            wanted = hard
        if wanted != soft:
            resource.setrlimit(number, (wanted, hard))
            before.append((number, soft))
    return before
