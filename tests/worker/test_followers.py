"""A real runner that holds the next job while its own still runs."""

import asyncio
import os
from types import SimpleNamespace

import pytest

from fairq.worker.attempts.attempt import WorkerAttempt
from fairq.worker.attempts.following import Following
from fairq.worker.attempts.leases import Leased
from fairq.worker.runner.protocol import KILL, ControlGroups, Follower, Order, Settings, clock
from fairq.worker.runner_handle import Execution
from fairq.worker.runners import Runners

from ..support.waiting import until

SECOND = 7


class Pair:
    """The first job waits for the file `go`, and the second for `end`."""

    def __init__(self, directory):
        settings = Settings(1, 1, 2**20, 1000, str(directory))
        self.runners = Runners(settings, ControlGroups(), dict(os.environ), str(directory), 1)
        self.directory, self.outcomes = directory, asyncio.Queue()

    def _order(self, script):
        where, argv = str(self.directory), ["sh", "-c", script]
        return Order(argv, {}, where, f"{where}/log", None, None, 1000, may_be_followed=True)

    async def start(self, then="true", ends_in=60_000):
        waits = "until [ -e {} ]; do sleep 0.01; done".format
        self.first = self.runners.run(self._order(f"{waits('go')}; {then}"), self._end, 1)
        await asyncio.to_thread(until, lambda: self.first.handle)
        self.handle, order = self.first.handle, self._order(f"touch began; {waits('end')}")
        follower = Follower(SECOND, clock() + ends_in, 10, tuple(order))
        assert self.handle.put_behind(follower, Execution(None, self._end, 1))

    def _end(self, outcome):
        self.outcomes.put_nowait((outcome.reason, outcome.exit_code, outcome.follower))

    def touch(self, name):
        (self.directory / name).touch()

    async def assert_runner_is_free(self):
        again = self.runners.run(self._order("test ! -e began"), self._end, 1)
        assert again.handle is self.handle
        assert await self.outcomes.get() == ("exited", 0, None)


@pytest.fixture
async def pair(tmp_path, monkeypatch):
    monkeypatch.setattr("fairq.worker.runner.tree.become_subreaper", lambda: None)
    yield (made := Pair(tmp_path))
    made.runners.close()


async def test_it_begins_without_the_worker_and_gets_no_word_for_the_first(pair, tmp_path):
    await pair.start()
    pair.touch("go")
    until((tmp_path / "began").exists)  # This holds up the worker's loop meanwhile.
    assert not pair.handle.take_back()
    pair.first.send(KILL)
    assert await pair.outcomes.get() == ("exited", 0, SECOND)
    pair.touch("end")
    assert await pair.outcomes.get() == ("exited", 0, None)


async def test_one_that_is_taken_back_does_not_begin(pair):
    await pair.start()
    assert pair.handle.take_back()
    pair.touch("go")
    assert await pair.outcomes.get() == ("exited", 0, None)
    await pair.assert_runner_is_free()


async def test_none_follows_a_job_that_is_stopped(pair):
    await pair.start()
    pair.first.send(KILL)
    assert await pair.outcomes.get() == ("cancelled", None, None)
    await pair.assert_runner_is_free()


@pytest.mark.parametrize(
    ("then", "ends_in", "code"),
    [("false", 60_000, 1), ("echo more than ten bytes", 60_000, 0), ("true", 0, 0)],
    ids=["a failure", "a long log", "the lease's end"],
)
async def test_none_begins_after(pair, then, ends_in, code):
    await pair.start(then, ends_in)
    pair.touch("go")
    assert await pair.outcomes.get() == ("exited", code, None)
    await pair.assert_runner_is_free()


async def test_it_does_not_begin_once_its_runner_is_killed(pair, tmp_path, monkeypatch):
    # The worker would kill what is beneath it, which here includes other tests' servers.
    monkeypatch.setattr("fairq.worker.runner.tree.signal_descendants", lambda *_: [])
    await pair.start()
    pair.handle.process.kill()
    pair.touch("go")
    assert await pair.outcomes.get() == ("error", None, None)
    assert pair.handle.take_back()
    assert not (tmp_path / "began").exists()


@pytest.mark.parametrize("has_begun", [False, True])
async def test_before_a_hello_it_is_withdrawn_or_known_to_have_begun(pair, tmp_path, has_begun):
    await pair.start()
    first, second = WorkerAttempt((1, 1), ""), WorkerAttempt((SECOND, 1), "")
    first.follower, listed = second, []
    holder = SimpleNamespace(running={first.id: first}, draining=False, has_news=asyncio.Event())
    holder.pause, holder.checks = None, SimpleNamespace(pause=None, drain=None)
    following = Following(None, holder)
    leased = Leased(SimpleNamespace(job=SECOND, line=1, ask=None), b"", clock() + 60_000)
    following.leases.behind[first.id] = leased, pair.first

    def end(outcome):
        listed.append(following.begun_after(first, outcome))
        first.end_of().set_result(None)

    pair.first.on_end = end
    if has_begun:
        pair.touch("go")
        until((tmp_path / "began").exists)  # The worker's loop cannot read the outcome meanwhile.
    await following.forget()
    assert listed == [second] * has_begun
    assert not (pair.handle.follower or following.leases.behind or following.leases.returned)
    pair.touch("end" if has_begun else "go")
    await asyncio.to_thread(until, lambda: not pair.handle.execution)
