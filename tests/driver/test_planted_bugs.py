"""The simulation notices a bug in each mechanism. A line of its source is changed in memory."""

import inspect
import textwrap

import pytest

from fairq.core.autoscaling import scaling
from fairq.core.instances import leases
from fairq.core.jobs import dependencies, gangs, notices, timeouts, transitions
from fairq.core.scheduling import owners
from fairq.core.shares import RunningCap
from fairq.core.state import Cluster, fit, gate
from fairq.db import discarding, staging
from fairq.driver.chores.provisioning import Provisioner
from fairq.driver.driver import Driver
from fairq.driver.handlers import batches, jobs
from fairq.model.resources import Resources
from fairq.worker.attempts.leases import Leases

from ..simulation.seeds import live

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(900)]

MOST_SEEDS = 400
# fmt: off
BUGS = {
    "a repeated key makes a new batch": (staging.Recorder.record_in_steps, "if first := await self.first_with_key(request):", "request.key = None\n    if first := None:"),
    "a batch that was recorded after all is discarded": (discarding.mark_abandoned, "set(ids) - asked_for", "ids"),
    "a failed upload is not cleared away": (staging.Recorder.record_in_steps, "except Exception:\n        self.abandoned.append(batch_id)", "except Exception:"),
    "nor is one that a crash left": (Driver.start, "+= await discarding.staged_batches(self.database)", "+= []"),
    "a machine that came late is not deleted": (scaling.reconcile, "if name not in cluster.instances]", "if False]"),
    "a replaced leader deletes its successor's machines": (Provisioner._compare, "await turn.ledger.check_fence()", "pass"),
    "a pool passes max_instances": (scaling._resize, "room, may_create", "may_create"),
    "a gang succeeds if its first node does": (gangs._result_of, "min(failed, key=blame, default=0)", "0"),
    "parts of a GPU all go to one device": (Resources.device_for, "if left >= part", ""),
    "a held job starts": (gate.of_line, "if line.held:", "if False:"),
    "a requeue undoes a cancel": (jobs._why_no_requeue, " or job.cause == states.BY_REQUEST", ""),
    "an array passes max_running": (RunningCap.is_full.fget, ">=", ">"),
    "a job starts though its owner has left its project": (gate.bar_on, "if lacking_right(user, project, pool):", "if False:"),
    "a parent's end in another batch is missed": (transitions._tell_other_batches, "if event in batch.awaited:", "if False:"),
    "a job starts after a parent in another batch has failed": (dependencies._is_met, 'return is_success == (edge.on == "success")', "return True"),
    "a firing is taken in twice": (batches.submit, "record.id):", "record.id) and False:"),
    "a freeze or a cancel does not wait for leases": (leases.recall, "return bool(in_force)", "return False"),
    "a worker begins a job after its lease has ended": (Leases.take, ".ends_at > now:", ":"),
    "a new connection takes back a leased job that has begun": (leases.take_back_all_but, " if key not in begun", ""),
    "a job starts though it would run into a reservation": (fit.in_the_way, "span.start >= end", "span.start > now"),
    "a job gets time that a reservation has": (timeouts._check_more_time, "if reservation :=", "if reservation := None and"),
    "a reservation's guests stay": (owners.send_guests_away, "while waiting:", "while False:"),
    "a QOS passes its limits": (Cluster._apply_qos, "= (cap,),", "= (),"),
    "no one is told of a failure": (notices._events, "batch.failures or ", ""),
}
# fmt: on


def changed(function, old, new):
    source = textwrap.dedent(inspect.getsource(function)).removeprefix("@property\n")
    assert source.count(old) == 1, "the source has changed"
    made = {}
    exec(
        f"from __future__ import annotations\n{source.replace(old, new)}",
        function.__globals__,
        made,
    )
    return made[function.__name__].__code__


@pytest.mark.parametrize("bug", BUGS)
async def test_it_is_caught(bug, monkeypatch, new_database):
    function, old, new = BUGS[bug]
    monkeypatch.setattr(function, "__code__", changed(function, old, new))
    is_of_providers = function in (scaling.reconcile, scaling._resize, Provisioner._compare)
    seeds = range(2, MOST_SEEDS, 4) if is_of_providers else range(MOST_SEEDS)
    if "reservation" in bug or "QOS" in bug:
        seeds = range(3, 4 * MOST_SEEDS, 4)
    for seed in range(1, 4 * MOST_SEEDS, 4) if "lease" in bug else seeds:
        try:
            await live(seed, new_database("sqlite"))
        except (AssertionError, KeyError) as caught:
            print(f"seed {seed}: {caught}"[:200])
            return
    pytest.fail("no seed noticed")
