import pytest

from fairq.model.errors import Problem
from fairq.model.resources import Resources
from fairq.submission import graph

from ..support.scenario import plan_of


def job(name=None, **fields):
    return {"command": "x", "name": name, **fields}


def references(plan):
    fed = [barrier.feeds or () for barrier in plan.graph.barriers]
    return sum(map(len, (*fed, *plan.graph.entry_feeds.values())))


def test_an_array_after_an_array_needs_a_handful_of_barriers():
    plan = plan_of(job("a", count=5000), job("b", count=5000, after=["a"]))
    assert len(plan.graph.barriers) == references(plan) == 10


def test_many_jobs_after_a_name_that_many_share_cost_their_sum():
    parents = [job("layer") for _ in range(2000)]
    plan = plan_of(*parents, *(job(after=["layer", n + 1]) for n in range(2000)))
    assert references(plan) < 4 * 2000 + 10
    assert max(len(b.feeds or ()) for b in plan.graph.barriers) <= graph.FEEDS_PER_BARRIER + 1


def test_a_cycle_is_named():
    with pytest.raises(
        Problem, match=r"cycle: (a after b after c|b after c after a|c after a after b)"
    ):
        plan_of(job("a", after=["b"]), job("b", after=["c"]), job("c", after=[1]), job(after=["a"]))


def test_a_job_must_fit_one_instance_in_every_resource():
    sizes = [Resources.of(64_000, 2**30, 0), Resources.of(2_000, 2**40, 0)]
    assert plan_of(job(cpu=64), job(memory="1Ti"), sizes=sizes).n_jobs == 2
    with pytest.raises(Problem, match=r"jobs\[0\].memory: asks for 2Gi, .* is 1Gi"):
        plan_of(job(cpu=64, memory="2Gi"), sizes=sizes)


def test_jobs_of_every_size_share_a_few_lines():
    assert len(plan_of(*(job(memory=f"{n}Mi") for n in range(1, 5000))).lines) < 15


def test_text_that_only_spells_a_nul_is_accepted():
    assert plan_of({"command": "printf '\\u0000'"}).n_jobs == 1
