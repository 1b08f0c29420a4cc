"""When a schedule fires."""

from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from fairq.core.jobs.firings import changed, decide
from fairq.model import Problem
from fairq.model.clock import to_ms
from fairq.model.schedules import Schedule, ScheduleChanges

BERLIN = ZoneInfo("Europe/Berlin")


def at(text):
    return to_ms(datetime.fromisoformat(text))


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        # On 28 March 2027 there is no 02:30, and on 31 October there are two.
        ("30 2 * * *", "2027-03-27T12:00Z", ["28 03:00+0200", "29 02:30+0200"]),
        ("0,30 2,3 * * *", "2027-03-27T12:00Z", ["28 03:00+0200", "28 03:30+0200"]),
        ("30 2 * * *", "2027-10-30T12:00Z", ["31 02:30+0200", "01 02:30+0100"]),
        ("30 2 * * *", "2027-10-31T02:10+01:00", ["01 02:30+0100"]),
        ("@hourly", "2027-10-31T01:30+02:00", ["31 02:00+0200", "31 02:00+0100", "31 03:00+0100"]),
        ("0 9 1 * mon", "2027-06-27T12:00Z", ["28 09:00+0200", "01 09:00+0200"]),
    ],
)
def test_summer_time_loses_and_doubles_nothing(cron, after, expected):
    times = Schedule("a", "s", cron, BERLIN.key).firings_after(at(after))
    local = (datetime.fromtimestamp(ms / 1000, BERLIN) for ms in islice(times, len(expected)))
    assert [f"{moment:%d %H:%M%z}" for moment in local] == expected


@pytest.mark.parametrize(
    ("settings", "is_running", "day", "skipped"),
    [
        ({}, False, "2031-05-05", None),
        ({"if_missed": "all"}, False, "2027-01-01", None),
        ({"if_missed": "skip"}, False, "2031-05-05", "its time was missed"),
        ({}, True, "2031-05-05", "batch 7 was still running"),
        ({"if_running": "submit"}, True, "2031-05-05", None),
    ],
)
def test_missed_firings_and_a_run_that_goes_on(settings, is_running, day, skipped):
    schedule = Schedule(
        "a", "s", "0 2 * * *", due=at("2027-01-01T02:00Z"), last_batch=7, **settings
    )
    firing, reason = decide(schedule, at("2031-05-05T12:00Z"), is_running)
    assert (firing.at, reason) == (at(f"{day}T02:00Z"), skipped)
    assert firing.next_due == firing.at + 86_400_000


def test_a_change_keeps_a_firing_that_is_due_and_repeats_none():
    old = Schedule("a", "s", "@hourly", due=7_200_000, last_firing=3_600_000)
    assert changed(old, ScheduleChanges("@hourly", if_running="wait"), 8_000_000).due == 7_200_000
    paused = changed(old, ScheduleChanges(paused=True), 0)
    assert changed(paused, ScheduleChanges(zone="Asia/Tokyo"), 0).due is None
    assert changed(paused, ScheduleChanges(paused=False), 0).due == 7_200_000


@pytest.mark.parametrize(
    ("cron", "zone", "said"),
    [
        ("0 2 * *", "UTC", "five fields"),
        ("0 2 * * * ./run.sh", "UTC", "five fields"),
        ("@reboot", "UTC", "five fields"),
        ("0 24 * * *", "UTC", "bad hour"),
        ("0 0 30 2 *", "UTC", "bad day"),
        ("0 0 */31 * 1#3", "UTC", "no such day"),
        *(
            ("@daily", zone, "zone")
            for zone in ("Berlin", "Europe", "__init__/x", "../../etc/passwd", "", "\0")
        ),
    ],
)
def test_refusals(cron, zone, said):
    with pytest.raises(Problem, match=said):
        changed(Schedule("a", "s"), ScheduleChanges(cron, zone), 0)
