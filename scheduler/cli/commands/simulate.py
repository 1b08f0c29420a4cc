"""`fairq simulate`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ...model import FairqError, parse_field
from ...model.settings import PoolSettings, UserSettings, merge
from ..arguments import Text, Texts, given, parse_pairs
from ..output import AsJson, print_rows

commands = typer.Typer()


class Policy(StrEnum):
    fair = "fair"
    easy = "easy"
    fifo = "fifo"


@commands.command()
def simulate(
    trace: Annotated[Path, Argument(help="In Standard Workload Format, plain or .gz.")],
    policy: Annotated[
        Policy, Option(help="fairq's own, EASY backfill, or no backfill.")
    ] = Policy.fair,
    half_life: Annotated[Text, Option(help="Of recent usage; 1d by default.")] = None,
    starvation_age: Annotated[Text, Option(help="12h by default.")] = None,
    weight: Annotated[Texts, Option(metavar="USER=WEIGHT", help="May repeat.")] = None,
    cores: Annotated[int | None, Option(min=1, help="Instead of the log's MaxProcs.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the waits by user into this SVG.")] = None,
    as_json: AsJson = False,
) -> None:
    """Replay a cluster's log on the scheduler's own code, in virtual time.

    For example: fairq simulate history.swf --half-life 6h --weight 12=2 --plot waits.svg
    """
    from ...simulation import replay, swf  # Importing the core would slow every other command.
    from ...simulation.plot import plot_waits

    tuning = given(half_life=half_life, starvation_age=starvation_age)
    if policy != "fair" and (tuning or weight):
        raise FairqError(f"the policy {policy} has no weights, history or ages to set")
    settings = merge(PoolSettings(), tuning)
    weights = {
        user: merge(UserSettings(), {"weight": parse_field("--weight", float, text)})
        for user, text in parse_pairs("--weight", weight).items()
    }
    log = swf.read_trace(trace, cores)
    if strangers := weights.keys() - {job.user for job in log.jobs}:
        raise FairqError(f"--weight: {trace} has no job of user {min(strangers)} (field 12)")

    bar = typer.progressbar(length=len(log.jobs), file=sys.stderr, hidden=not sys.stderr.isatty())
    with bar:
        waits = replay.replay(log, policy.value, settings, weights, bar.update)
    if plot:
        plot.write_text(plot_waits(replay.waits_by_user(log, waits), policy), "utf-8")
    summary = replay.summarise(log, waits)
    rows = {
        "policy": policy,
        "jobs": f"{summary['jobs']}, and {summary['skipped']} skipped",
        "mean wait": f"{summary['mean_wait_s'] / 60:.1f} min",
        "mean of users' mean waits": f"{summary['mean_user_wait_s'] / 60:.1f} min",
        "longest wait": f"{summary['max_wait_s'] / 3600:.1f} h",
        "mean bounded slowdown": f"{summary['mean_bounded_slowdown']:.1f}",
        "utilization": f"{summary['utilization']:.1%}",
    }
    print_rows({"policy": policy} | summary, as_json, "", rows.items())
