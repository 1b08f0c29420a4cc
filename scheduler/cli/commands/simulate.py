"""`fairq simulate`."""

import math
import sys
from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ...model import FairqError
from ...model.decoding import parse_field
from ...model.settings import PoolSettings, UserSettings, merge
from ..arguments import Commands, Text, Texts, given, parse_pairs
from ..output import print_rows, say

commands = Commands()

_FIGURES = (
    ("mean wait", "mean_wait_s", 60, " min"),
    ("mean of users' mean waits", "mean_user_wait_s", 60, " min"),
    ("longest wait", "max_wait_s", 3600, " h"),
    ("mean bounded slowdown", "mean_bounded_slowdown", 1, ""),
    ("utilization", "utilization", 0.01, "%"),
)


class Policy(StrEnum):
    fair = "fair"
    easy = "easy"
    fifo = "fifo"


@commands.add()
def simulate(
    trace: Annotated[Path, Argument(help="From sacct -P, or in Standard Workload Format; or .gz.")],
    policy: Annotated[
        Policy, Option(help="fairq's own, EASY backfill, or no backfill.")
    ] = Policy.fair,
    half_life: Annotated[Text, Option(help="Of recent usage; 1d by default.")] = None,
    starvation_age: Annotated[Text, Option(help="1d by default.")] = None,
    weight: Annotated[Texts, Option(metavar="USER=WEIGHT", help="May repeat.")] = None,
    cores: Annotated[int | None, Option(min=1, help="Instead of the log's MaxProcs.")] = None,
    instance_cores: Annotated[
        int | None, Option(min=1, help="Many instances of this size; wider jobs are gangs.")
    ] = None,
    untimed: Annotated[
        float, Option(min=0, max=1, metavar="PART", help="That part of the users give no limit.")
    ] = 0,
    plot: Annotated[Path | None, Option(help="Draw the waits by user into this SVG.")] = None,
    against: Annotated[Policy | None, Option(help="Compare with this policy.")] = None,
) -> None:
    """Replay a cluster's log on the scheduler's own code, in virtual time.

    For example: fairq simulate history.swf --half-life 6h --weight 12=2 --plot waits.svg
    """
    from ...simulation import replay, swf  # Importing the core would slow every other command.
    from ...simulation.plot import plot_waits
    from ...slurm.moving import history

    tuning = given(half_life=half_life, starvation_age=starvation_age)
    if policy != "fair" and (tuning or weight or untimed):
        raise FairqError(
            f"the policy {policy} has no weights, history or ages to set, and needs limits"
        )
    settings = merge(PoolSettings(), tuning)
    weights = {
        user: merge(UserSettings(), {"weight": parse_field("--weight", float, text)})
        for user, text in parse_pairs("--weight", weight).items()
    }
    if math.isnan(untimed):
        raise FairqError("--untimed takes a number from 0 to 1")
    if history.is_from_sacct(lines := swf.read_lines(trace)):
        log = history.trace_of(lines, trace, cores)
        if not cores:
            say(f"simulating {log.cores} cores, the most that were in use at once: see --cores")
    else:
        log = swf.read_trace(trace, cores, lines)
    if instance_cores and "fifo" in (policy, against):
        raise FairqError("the policy fifo is simulated only on one instance")
    if instance_cores and log.cores % instance_cores:
        fitting = (log.cores // instance_cores + 1) * instance_cores
        raise FairqError(
            f"--instance-cores does not divide {log.cores} cores: add --cores {fitting}"
        )
    if unknown := weights.keys() - {job.user for job in log.jobs}:
        raise FairqError(f"--weight: {trace} has no job of user {min(unknown)}")

    length = len(log.jobs) * (2 if against else 1)
    estimates: replay.Estimates = {}
    with typer.progressbar(length=length, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
        run = partial(replay.replay, log, instance_cores=instance_cores)
        own = partial(run, untimed=replay.some_users(log, untimed))
        waits = {policy: own(policy.value, settings, weights, bar.update, estimates)}
        if against and against != policy:
            waits[against] = run(against.value, settings, weights, bar.update)
    if plot:
        by_user = {str(name): replay.waits_by_user(log, each) for name, each in waits.items()}
        plot.write_text(plot_waits(by_user), "utf-8")
    summary = replay.summarise(log, waits[policy]) | replay.errors_of(log, waits[policy], estimates)
    other = replay.summarise(log, waits[against]) if against else {}
    answer = {"policy": policy, **summary, **({"against": other} if against else {})}
    print_rows(answer, "", [("policy", policy), *_rows(summary, against, other)])


def _rows(
    summary: dict[str, float], against: Policy | None, other: dict[str, float]
) -> Iterator[tuple[str, str]]:
    yield "jobs", f"{summary['jobs']}, and {summary['skipped']} skipped"
    for label, name, size, unit in _FIGURES:
        text = f"{summary[name] / size:.1f}{unit}"
        if other.get(name):
            text += f", {summary[name] / other[name]:.2f} of {against}'s {other[name] / size:.1f}"
        yield label, text
    if "estimated_jobs" in summary:
        yield "estimates", f"at submission, for a sample of {summary['estimated_jobs']} that waited"
        for what in ("start", "end"):
            error, close = summary[f"median_{what}_error_s"], summary[f"{what}s_within_twofold"]
            median = f"{error / 60:.1f} min off at the median"
            yield f"estimated {what}", f"{median}, and within twofold for {close:.0%}"
