"""Noisy neighbours: how long one user's `true` takes while another does something heavy.

Each shape runs at a usual size and at ten times it, on a new server. It is a function that prepares
its load, and gives the function that applies it. A process of its own runs that, so that the
light user's clock is not the heavy client's.
"""

import asyncio
import contextlib
import json
import multiprocessing
import statistics
import time

import aiohttp
import uvloop

from .harness import cpu_seconds, peak_memory_mib

NEVER = {"command": "true", "labels": {"never": "runs"}}
LARGE = {f"key{n}": "v" * 4000 for n in range(120)}
SECONDS = 3
SHAPES = {}


def shape(description):
    def add(function):
        SHAPES[function.__name__] = function, description
        return function

    return add


def at_once(count, method, path, body=None):
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()

    async def one(session):
        async with session.request(method, f"/api/v1{path}", data=data) as response:
            assert response.status < 300 or response.status == 413, await response.text()
            async for _ in response.content.iter_any():
                pass

    return lambda session: asyncio.gather(*(one(session) for _ in range(count)))


def for_a_while(load):
    async def limited(session):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(load(session), SECONDS)

    return limited


def cancelled(heavy, *jobs):
    heavy.call("POST", f"/batches/{(batch := heavy.submit(*jobs))}/cancel")
    heavy.wait(batch, 600)
    return batch


@shape("1,000 followers of a log of ten lines a second")
def followers(heavy, size):
    batch = heavy.submit({"command": "while sleep 0.1; do date; done"})
    return for_a_while(at_once(100 * size, "GET", f"/batches/{batch}/jobs/1/log?follow=true"))


@shape("1,000 waits for a batch")
def waits(heavy, size):
    return for_a_while(at_once(100 * size, "GET", f"/batches/{heavy.submit(NEVER)}?wait=60"))


@shape("A page of 1,000 jobs with 480 KiB of attributes")
def attributes(heavy, size):
    heavy.submit(NEVER | {"count": 100 * size, "attributes": LARGE})
    return at_once(1, "GET", "/jobs?limit=1000")


@shape("Pages of 300 such batches, and of their requests")
def batches(heavy, size):
    for _ in range(30 * size):
        heavy.submit(NEVER, attributes=LARGE)
    pages = [at_once(1, "GET", f"/{listed}?limit=1000") for listed in ("batches", "requests")]
    return lambda session: asyncio.gather(*(page(session) for page in pages))


@shape("640 uploads at a byte a second")
def uploads(heavy, size):
    async def trickle():
        while True:
            yield b"x"
            await asyncio.sleep(1)

    paths = [f"/api/v1/projects/default/files/{n}" for n in range(64 * size)]
    return for_a_while(
        lambda session: asyncio.gather(*(session.put(p, data=trickle()) for p in paths))
    )


@shape("100 searches by name at once, over 200,000 jobs")
def searches(heavy, size):
    heavy.submit(NEVER | {"count": 20_000 * size, "name": "a"})
    return at_once(100, "GET", "/jobs?name=b")


@shape("200 pages of 1,000 jobs at once")
def pages(heavy, size):
    heavy.submit(NEVER | {"count": 1000})
    return at_once(20 * size, "GET", "/jobs?limit=1000&totals=true")


@shape("A retry of 30,000 jobs whose name was used again")
def renamed(heavy, size):
    heavy.wait(batch := heavy.submit({"command": "false"}))
    half = [NEVER | {"name": "a", "after": [1]}] * 1500 * size
    for jobs in (half + [NEVER | {"after": ["a"]}] * len(half), half[:1]):
        heavy.add(batch, *jobs)
        heavy.wait(batch, 600)
    return at_once(1, "POST", f"/batches/{batch}/retry")


@shape("A retry of 500,000 jobs")
def retry(heavy, size):
    return at_once(
        1, "POST", f"/batches/{cancelled(heavy, NEVER | {'count': 50_000 * size})}/retry"
    )


@shape("100 arrays of ten million, past the user's limit")
def refused(heavy, size):
    return at_once(10 * size, "POST", "/batches", {"jobs": [NEVER | {"count": 10**7}]})


@shape("300 submissions of 1,000 entries at once")
def submissions(heavy, size):
    return at_once(30 * size, "POST", "/batches", {"jobs": [NEVER] * 1000})


@shape("One body of 300,000 entries, each after the next")
def graph(heavy, size):
    jobs = [NEVER | {"after": [n + 2]} for n in range(30_000 * size - 1)]
    return at_once(1, "POST", "/batches", {"jobs": [*jobs, NEVER]})


@shape("A batch of 10,000 groups, and its list of them")
def groups(heavy, size):
    jobs = [NEVER | {"group": f"{n}/a/b/c/d"} for n in range(1000 * size)]
    batch = heavy.submit()

    async def load(session):
        await at_once(1, "POST", f"/batches/{batch}/jobs", {"jobs": jobs})(session)
        await at_once(5, "GET", f"/batches/{batch}/groups")(session)
        await at_once(1, "POST", f"/batches/{batch}/cancel")(session)

    return load


@shape("100 downloads of a 20 MiB log, and of a file")
def downloads(heavy, size):
    batch = heavy.submit({"command": "head -c 20M /dev/zero"})
    heavy.call("PUT", f"/batches/{batch}/files/f", bytes(20 << 20))
    heavy.wait(batch)
    both = [
        at_once(5 * size, "GET", f"/batches/{batch}/{path}") for path in ("jobs/1/log", "files/f")
    ]
    return lambda session: asyncio.gather(*(each(session) for each in both))


@shape("100 jobs with specs of 1 MiB")
def specs(heavy, size):
    job = {"command": "true", "env": {f"V{n}": "x" * 100_000 for n in range(10)}, "cpu": "100m"}

    async def load(session):
        await at_once(size, "POST", "/batches", {"jobs": [job] * 10})(session)
        for batch in heavy.get("/batches")["batches"]:
            await at_once(1, "GET", f"/batches/{batch['id']}?wait=600")(session)

    return load


@shape("5,000 jobs of a thousandth of a core")
def tiny(heavy, size):
    async def load(session):
        batch = heavy.submit({"command": "sleep 0.3", "cpu": "1m", "count": 500 * size})
        await at_once(1, "GET", f"/batches/{batch}?wait=600")(session)

    return load


@shape("1,000 reports of usage, shares and the overview at once")
def reports(heavy, size):
    each = [at_once(33 * size, "GET", path) for path in ("/usage", "/shares", "/overview")]
    return lambda session: asyncio.gather(*(report(session) for report in each))


def _apply(url, token, load):
    async def run():
        options = {
            "headers": {"Authorization": f"Bearer {token}"},
            "connector": aiohttp.TCPConnector(limit=0),
            "timeout": aiohttp.ClientTimeout(total=None),
        }
        async with aiohttp.ClientSession(url, **options) as session:
            await load(session)

    uvloop.run(run())


def _run(harness, db, prepare, size):
    """The cost is the server's processor time, less what the light user's jobs took of it."""
    with harness.server(db, "--limit=queued_jobs_per_user=5000000") as deployment:
        deployment.start_worker(cores=16)
        light, heavy, server = deployment.user("light"), deployment.user("heavy"), deployment.server

        def probe():
            began = time.monotonic()
            light.wait(light.submit({"command": ["true"]}))
            return (time.monotonic() - began) * 1000

        before = cpu_seconds(server)
        idle = statistics.median(probe() for _ in range(100))
        per_probe = (cpu_seconds(server) - before) / 100
        arguments = (deployment.url, heavy.token, prepare(heavy, size))
        noise = multiprocessing.get_context("fork").Process(target=_apply, args=arguments)
        before, samples = cpu_seconds(server), []
        noise.start()
        while noise.is_alive() or len(samples) < 2:
            samples.append(probe())
            time.sleep(0.02)
        assert noise.exitcode == 0, deployment.server.output.read_text()[-3000:]
        cost = max(0.1, cpu_seconds(server) - before - per_probe * len(samples))
        p99 = statistics.quantiles(samples, n=100, method="inclusive")[98]
        return p99 / idle, cost, peak_memory_mib(server)


def measure(harness, db):
    values = {}
    for name, (prepare, _) in SHAPES.items():
        if name in (harness.options.shapes or (["pages"] if harness.options.quick else SHAPES)):
            usual, tenfold = (_run(harness, db, prepare, size) for size in (1, 10))
            values[f"{name}_delay"] = max(usual[0], tenfold[0])
            values[f"{name}_growth"], values[f"{name}_memory"] = tenfold[1] / usual[1], tenfold[2]
    return values
