"""A follower's inquiries share their exchanges with the leader, but not their answers."""

import asyncio

import msgspec
import pytest

from fairq.core.scheduling.estimates import Estimate
from fairq.driver.view import Findings, Inquiry, TimedFindings, look_up
from fairq.model import Problem
from fairq.model.details import Expected
from fairq.model.records import Job
from fairq.model.states import PENDING, READY, STATE_NAMES
from fairq.model.views import Waiting
from fairq.server import proxy
from fairq.server.proxy import Inquirer


class Leader:
    """Stands for both the way to the leader and its memory, which has something to say of all."""

    def __init__(self):
        self.asked, self.is_silent = [], False

    async def post(self, path, body, token):
        self.asked.append(inquiry := msgspec.json.decode(body, type=Inquiry))
        if self.is_silent:
            await asyncio.Future()
        return msgspec.json.encode(TimedFindings(look_up(self, inquiry), 0))

    def why_waiting(self, jobs):
        return [Waiting("capacity", STATE_NAMES[job.state]) for job in jobs]

    def why_nothing_runs(self, batch_ids):
        return dict.fromkeys(batch_ids, Waiting("capacity", ""))

    def estimate(self, job):
        return Estimate(1, 2)

    def expected(self, job):
        return Expected(1, "the past")

    def estimated_finish(self, batch_id):
        return 2

    def is_stopping(self, key):
        return True

    def running_use(self, key):
        return 1, []


@pytest.fixture
def leader():
    return Leader()


@pytest.fixture
async def ask(leader):
    inquirer = Inquirer(leader, "token")
    running = asyncio.create_task(inquirer.loop.run())
    yield inquirer.ask
    running.cancel()


def job(state):
    return Job(1, 1, state, 0, 0, None, None)


async def test_a_request_gets_only_what_it_asked_for(leader, ask):
    """Or a job that it read as running would have the reason of one who read it as waiting."""
    everything = Inquiry([job(READY)], [job(READY)], [1], [1], [1], [1])
    first, second = await asyncio.gather(ask(everything), ask(Inquiry(stopping=[2])))
    assert (first, second) == (look_up(leader, everything), Findings(stopping={2}))
    assert len(leader.asked) == 1


async def test_a_reason_is_of_the_job_as_that_request_read_it(leader, ask):
    states = (READY, READY, PENDING)
    found = await asyncio.gather(*(ask(Inquiry([job(state)])) for state in states))
    assert [each.job_reasons[1].detail for each in found] == ["Ready", "Ready", "Pending"]
    assert len(leader.asked) == 2


async def test_an_answer_that_never_comes_does_not_hold_up_the_next(leader, ask, monkeypatch):
    monkeypatch.setattr(proxy, "TIMEOUT_SECONDS", 0.05)
    leader.is_silent = True
    async with asyncio.timeout(5):
        with pytest.raises(Problem, match="does not answer"):
            await ask(Inquiry(stopping=[1]))
        leader.is_silent = False
        assert (await ask(Inquiry(stopping=[2]))).stopping == {2}


async def test_the_leader_is_not_asked_for_a_client_that_has_gone(leader, ask):
    gone, staying = (asyncio.create_task(ask(Inquiry(stopping=[key]))) for key in (1, 2))
    await asyncio.sleep(0)
    gone.cancel()
    await staying
    assert leader.asked == [Inquiry(stopping=[2])]
