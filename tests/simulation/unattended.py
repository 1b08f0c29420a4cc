"""Schedules and notifications: what their owner may count on, by what is stored."""

from collections import defaultdict
from datetime import datetime
from itertools import pairwise

from fairq.model.attributes import decode_attributes
from fairq.model.clock import to_ms

MINUTE = 60_000
NOTIFY = [{"to": "a", "on": ["start", "failure", "end"]}]

_BATCHES = """SELECT id, attributes, stage, state, notify,
    (SELECT SUM(n_failed + n_error) FROM job_lines WHERE batch_id = batches.id),
    (SELECT COUNT(*) FROM attempts WHERE job / 100000000 = batches.id)
    FROM batches WHERE stage IN (1, 2) ORDER BY id"""
_SCHEDULES = "SELECT name, if_missed, if_running, due FROM schedules"


async def check(store):
    owed = {tuple(row) for row in await store.run_ddl("SELECT about, event FROM outbox")}
    fired = defaultdict(list)
    for batch, stored, stage, state, notify, failures, attempts in await store.run_ddl(_BATCHES):
        if name := (attributes := decode_attributes(stored)).get("schedule"):
            fired[name].append(to_ms(datetime.fromisoformat(attributes["firing"])))
        has_failed = failures or state in ("Failed", "Cancelled")
        for event, has_happened in (
            ("start", attempts),
            ("failure", has_failed),
            ("end", stage == 2),
        ):
            is_owed = (str(batch), event) in owed
            assert is_owed or not (notify and has_happened), f"no one is told of the {event}"
            assert notify or not is_owed
    for name, if_missed, if_running, due in await store.run_ddl(_SCHEDULES):
        gaps = {later - earlier for earlier, later in pairwise((*fired[name], due))}
        assert min(gaps, default=1) > 0, "a firing has two batches"
        assert if_missed != "all" or if_running == "skip" or gaps <= {MINUTE}, "a firing was lost"
