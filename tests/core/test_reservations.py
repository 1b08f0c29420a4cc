"""What an operator keeps for some people, as scenarios."""

import pytest

from fairq.core import reserving
from fairq.core.instances import lifecycle
from fairq.core.jobs import cancel
from fairq.core.scheduling.holdings import Holdings
from fairq.model import Problem

from ..support.scenario import Elastic


def where(s, user):
    return sorted(attempt.instance.name for attempt in s.running(user))


def test_the_pool_drains_towards_one_with_backfill_up_to_its_start(cluster):
    cluster.add_worker(cores=4)
    cluster.reserve("friday", "3h", "2h", instances=["w1"], users=["ann"], reason="deadline")
    ben = cluster.submit("ben", entries=[{"timeout": "4h"}, {"timeout": "2h"}, {}])
    ann = cluster.submit("ann", 4, timeout="1h", batch={"reservation": "friday"})
    assert cluster.schedule() == {"ben": 1}
    assert cluster.why(ben).detail == (
        "reservation friday keeps w1 for ann from 1970-01-01 03:00 UTC until 1970-01-01 05:00 UTC "
        "(deadline), and its timeout would end too late; a job whose timeout is under 10800 s "
        "could still start"
    )
    assert "which begins at 1970-01-01 03:00" in cluster.why(ann).detail
    assert (cluster.estimate(ann)[0], cluster.estimate(ben)[0]) == (180, 300)
    cluster.finish(cluster.running())
    assert (cluster.schedule(), cluster.cluster.next_pass_due) == ({}, 3 * 3_600_000)
    cluster.wait("3h")
    assert cluster.schedule() == {"ann": 4}
    cluster.finish(cluster.running())
    cluster.wait("2h")
    assert cluster.schedule() == {"ben": 2}


def test_an_amount_is_kept_and_the_rest_of_its_instance_is_shared(cluster):
    cluster.add_worker(cores=8, gpus=4)
    cluster.reserve("friday", gpus=3, users=["ann"])
    gpus = cluster.submit("ben", 9, gpus=1)
    cluster.submit("cy", 9)
    assert cluster.schedule() == {"ben": 1, "cy": 4}
    assert "reservation friday keeps a part of w1 for ann" in cluster.why(gpus, 2).detail
    ann = cluster.submit("ann", 9, gpus=1, batch={"reservation": "friday"})
    assert cluster.schedule() == {"ann": 3}
    cluster.finish(cluster.running("ben"))
    assert cluster.schedule() == {"ben": 1}
    assert cluster.why(ann, 4).reason == "capacity"


def test_an_amount_lies_where_it_is_free_soonest_and_moves_when_that_goes(cluster):
    cluster.add_worker(cores=4)
    cluster.submit("ben", cpu=4)
    cluster.schedule()
    spare = cluster.add_worker(cores=4)
    cluster.add_worker(cores=4, gpus=1)
    kept = cluster.reserve("friday", "1h", cores=4, users=["ann"])
    assert [*kept.chosen] == ["w2"]
    lifecycle.drain(cluster.cluster, spare, "planted")
    cluster.schedule()
    assert [*kept.chosen] == ["w1"]
    assert cluster.reserve("more", "1h", cores=6, users=["cy"]).lacking == {"cpu": 2000}


def test_a_wide_job_is_not_starved_beside_an_amount(cluster):
    cluster.add_worker(cores=8)
    cluster.reserve("kept", cores=4, users=["ann"])
    cluster.submit("ben", 99, timeout="1h")
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("cy", cpu=4)
    for expected in ({}, {}, {}, {"cy": 1}):
        cluster.finish(cluster.running()[:1])
        assert cluster.schedule() == expected


def test_an_owners_own_machines_do_not_count_against_their_share(cluster):
    cluster.add_project("lab")
    cluster.add_worker(cores=8)
    cluster.add_worker(cores=4)
    cluster.reserve("own", instances=["w1"], projects=["lab"])
    cluster.submit("ann", 99, project="lab")
    cluster.submit("ben", 99)
    assert cluster.schedule() == {"ann": 10, "ben": 2}
    assert cluster.fair_cores() == {"ann": 2, "ben": 2}
    cluster.wait("2d")
    cluster.finish(cluster.running())
    assert cluster.schedule() == {"ann": 10, "ben": 2}


def test_its_owners_share_it_evenly_whatever_they_have_used_elsewhere(cluster):
    cluster.add_worker(cores=4)
    cluster.submit("ann", 4)
    cluster.schedule()
    cluster.wait("5h")
    cluster.finish(cluster.running())
    cluster.reserve("own", instances=["w1"], users=["ann", "ben"])
    for user in ("ann", "ben"):
        cluster.submit(user, 99)
    assert cluster.schedule() == {"ann": 2, "ben": 2}


@pytest.mark.parametrize("kept", [{"instances": ["w1"]}, {"cores": 4}])
def test_an_owners_wide_job_is_not_starved_by_the_other_owners(cluster, kept):
    cluster.add_worker(cores=4)
    cluster.reserve("own", **kept, users=["ann", "ben"])
    cluster.submit("ben", 99, timeout="1h")
    cluster.schedule()
    cluster.wait("1m")
    cluster.submit("ann", cpu=4)
    for expected in ({}, {}, {}, {"ann": 1}):
        cluster.finish(cluster.running()[:1])
        assert cluster.schedule() == expected


@pytest.mark.parametrize("kept", [{"instances": ["w1", "w2"]}, {"cores": 600}])
def test_guests_borrow_what_is_idle_and_all_give_way_at_once(cluster, kept):
    cluster.add_worker(cores=300, slots=300)
    cluster.add_worker(cores=300, slots=300)
    cluster.reserve("own", users=["ann"], lend=True, **kept)
    firm = cluster.submit("cy")
    cluster.submit("ben", 900, preemptible=True)
    assert cluster.schedule() == {"ben": 600}
    cluster.submit("ann", 280, cpu=2)
    cluster.schedule()
    leaving = cluster.preempted()
    assert len(leaving) == 560
    for start in range(0, 560, 33):
        cluster.finish(leaving[start : start + 33], "cancelled", None)
        assert "ben" not in cluster.schedule()
    assert (cluster.holdings(), cluster.preempted()) == ({"ann": 280, "ben": 40}, [])
    cluster.finish(cluster.running("ann")[:1])
    assert cluster.schedule() == {"ben": 2}
    assert cluster.why(firm).detail.endswith("a preemptible job could borrow it")


def test_no_guest_is_stopped_for_a_job_that_can_start_elsewhere_or_not_at_all(cluster):
    cluster.add_worker(cores=2)
    cluster.reserve("own", instances=["w1"], users=["ann"], lend=True)
    cluster.submit("ben", 2, preemptible=True)
    cluster.schedule()
    cluster.add_worker(cores=1)
    cluster.submit("ann", entries=[{"cpu": 1}, {"cpu": 3}])
    assert (cluster.schedule(), cluster.preempted()) == ({"ann": 1}, [])


def test_without_lending_it_stays_idle_even_for_an_admin(cluster):
    cluster.add_worker(cores=2)
    cluster.add_user("root", admin=True)
    cluster.reserve("own", instances=["w1"], users=["ann"])
    cluster.submit("root", preemptible=True)
    assert cluster.schedule() == {}


def test_maintenance_of_one_instance_is_called_off_without_the_others(cluster):
    for name in ("w1", "w2"):
        cluster.add_worker(cores=1)
        cluster.reserve(f"of-{name}", "1h", "1h", instances=[name])
    batch = cluster.submit("ann", 2, timeout="2h")
    assert (cluster.schedule(), cluster.why(batch).reason) == ({}, "maintenance")
    reserving.delete(cluster.cluster, "of-w2")
    cluster.schedule()
    assert where(cluster, "ann") == ["w2"]


def test_two_cannot_keep_one_instance_at_one_time(cluster):
    cluster.reserve("first", None, "2h", instances=["w1"], users=["ann"])
    cluster.reserve("later", "2h", instances=["w1"], users=["ben"])
    cluster.reserve("repairs", "1h", "2h", instances=["w1"])
    with pytest.raises(Problem, match="reservation first has w1"):
        cluster.reserve("second", "1h", "1m", instances=["w1"], users=["ben"])


def test_jobs_that_name_one_are_cancelled_when_it_is_over(cluster):
    cluster.add_worker(cores=1)
    cluster.reserve("own", None, "1h", instances=["w1"], users=["ann"])
    batch = cluster.submit("ann", 2, batch={"reservation": "own"})
    cluster.schedule()
    cluster.wait("1h")
    cluster.schedule()
    cancel.end_forbidden(cluster.cluster)
    cluster.sweep()
    assert cluster.job_states(batch) == ["Running", "Cancelled"]


def test_a_pool_makes_and_keeps_the_instances_for_an_amount():
    s = Elastic(idle_timeout="1m")
    kept = s.reserve("friday", "5h", "1h", cores=6, users=["ann"])
    assert s.scale() == 0
    s.wait("295m")
    assert (s.scale(), s.scale()) == (2, 0)
    s.boot()
    s.wait("30m")
    assert (s.scale(), s.states, kept.lacking) == (0, {"Active": 2}, {})
    s.wait("1h")
    s.schedule()
    s.scale()
    assert not s.states


def test_everyone_is_told_who_holds_what_since_when_and_until_when(cluster):
    cluster.add_worker(cores=4)
    cluster.submit("ann", cpu=3, timeout="1h")
    cluster.schedule()
    cluster.wait("10m")
    cluster.submit("ben")
    cluster.schedule()
    (found := Holdings(cluster.cluster.now)).add(cluster.running())
    assert [(h.user, h.cores, h.since[11:16], h.until) for h in found.views()] == [
        ("ann", 3, "00:00", "1970-01-01T01:00:00.000Z"),
        ("ben", 1, "00:10", None),
    ]
    assert cluster.why(cluster.submit("cy")).detail.endswith("it waits for jobs of ann and ben")


def test_a_gang_stops_nobody_in_order_to_be_a_guest(cluster):
    cluster.add_qos("scavenge", rank=-1, preemptible=True)
    cluster.add_worker(cores=4, name="other")
    cluster.submit("cy", cpu=4, batch={"qos": "scavenge"})
    cluster.schedule()
    cluster.add_worker(cores=4, name="own")
    cluster.reserve("own", instances=["own"], users=["cy"], lend=True)
    cluster.submit("ann", cpu=4, nodes=2, preemptible=True)
    assert (cluster.schedule(), cluster.preempted()) == ({}, [])


def test_a_guest_gives_way_beside_an_amount_that_is_not_lent(cluster):
    cluster.add_worker(cores=8)
    cluster.reserve("lent", cores=4, users=["ann"], lend=True)
    cluster.reserve("kept", cores=4, users=["cy"])
    cluster.submit("ben", cpu=4, preemptible=True)
    cluster.schedule()
    cluster.submit("ann", cpu=4)
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"ann": 1}


def test_cores_go_back_to_the_gpus_when_those_return(cluster):
    cluster.add_worker(cores=8, name="plain")
    kept = cluster.reserve("friday", cores=8, gpus=2, users=["ann"])
    assert kept.lacking == {"gpus": 2000}
    cluster.add_worker(cores=8, gpus=2, name="gpu")
    cluster.schedule()
    assert ([*kept.chosen], kept.lacking) == (["gpu"], {})


def test_an_amount_avoids_maintenance_only_if_it_has_somewhere_else_to_go(cluster):
    cluster.add_worker(cores=4, gpus=2)
    kept = cluster.reserve("month", None, "30d", gpus=2, users=["ann"])
    cluster.reserve("repairs", "20d", "1h", instances=["w1"])
    assert [*kept.chosen] == ["w1"]
    cluster.add_worker(cores=4, gpus=2)
    cluster.schedule()
    assert [*kept.chosen] == ["w2"]


def test_what_one_owner_holds_beyond_their_amount_is_not_taken_from_anothers(cluster):
    cluster.add_worker(cores=8, gpus=1)
    cluster.reserve("gpu", gpus=1, users=["ann"])
    cluster.reserve("cores", cores=4, users=["ben"])
    cluster.submit("ann", gpus=1, cpu=4)
    cluster.submit("cy", 9)
    assert cluster.schedule() == {"ann": 1}


def test_no_guest_slips_into_an_amount_ahead_of_the_owner_that_it_was_cleared_for(cluster):
    cluster.add_worker(cores=4, gpus=2)
    cluster.reserve("lent", gpus=1, users=["ann"], lend=True)
    cluster.add_qos("first", rank=9)
    cluster.submit("ben", 3, gpus=1, preemptible=True, batch={"qos": "first"})
    cluster.schedule()
    cluster.wait("3d")
    cluster.submit("ann", gpus=1)
    cluster.schedule()
    cluster.finish(cluster.preempted(), "cancelled", None)
    assert cluster.schedule() == {"ann": 1}
