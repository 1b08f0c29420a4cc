"""What a resume and a retry run again."""

import pytest

from fairq.model.keys import split_key

from ..support.serving import eventually, serving
from ..support.turns import ScriptedWorker


class Lab:
    """A job is known by its name and its row or rank, and fails if that is among `failing`."""

    def __init__(self, served):
        self.served, self.worker = served, ScriptedWorker(served.services.driver.links, "w", 64)

    def call(self, method, path, body=None):
        return self.served.call("admin", method, path, body)

    async def finish(self, batch, failing=()):
        """What ran, as names and ranks."""
        driver, ran = self.served.services.driver, []
        while driver.view.owner_of(batch):
            driver.wake()
            await eventually(lambda: self.worker.running or not driver.view.owner_of(batch))
            for attempt in list(self.worker.running):
                job = await self.call("GET", "/batches/{}/jobs/{}".format(*split_key(attempt[0])))
                ran.append(
                    what := job["name"] + job["attributes"].get("row", str(job["spec"]["rank"]))
                )
                self.worker.end(attempt, "exited", int(what in failing))
        await self.call("GET", f"/batches/{batch}?wait=60")
        return sorted(ran)

    async def run(self, jobs, failing=(), **fields):
        return await self.finish(await self.served.submit("admin", *jobs, **fields), failing)

    async def retry(self, batch, failing=(), **new):
        made = await self.call("POST", f"/batches/{batch}/retry", new or None)
        return await self.finish(made["id"], failing)


@pytest.fixture
async def lab(tmp_path, db_url):
    async with serving(tmp_path, db_url) as served:
        yield Lab(served)


def pipeline(rows="ab", **align):
    def step(name, **fields):
        place = (
            {"first_rank": n, "array_size": len(rows), "attributes": {"row": r}}
            for n, r in enumerate(rows)
        )
        return [{"name": name, **fields, **each} for each in place]

    return [
        {"name": "index"},
        *step("align", after=["index"], **align),
        *step("sort", after_each=["align"]),
        {"name": "report", "after": ["sort"]},
    ]


EVERYTHING = ["aligna", "alignb", "index0", "report0", "sorta", "sortb"]


@pytest.mark.both_databases
async def test_it_runs_what_failed_what_changed_and_what_follows(lab):
    assert await lab.run(pipeline(), ["alignb"]) == ["aligna", "alignb", "index0", "sorta"]
    assert await lab.run(pipeline(memory="8Gi"), resume=1) == ["alignb", "report0", "sortb"]
    assert (await lab.call("GET", "/batches/2"))["left_out"] == {"index": 1, "align": 1, "sort": 1}
    assert (await lab.call("GET", "/batches/1"))["retried_as"] == 2
    assert await lab.run(pipeline("ba"), resume=2) == []
    assert await lab.run(pipeline("cab"), resume=3) == ["alignc", "report0", "sortc"]
    assert await lab.run(pipeline(), resume=4) == ["report0"], "it gathered a row that has gone"
    assert await lab.run(pipeline(command="y"), resume=5) == [
        n for n in EVERYTHING if n != "index0"
    ]
    assert await lab.run(pipeline(), resume=6) == [n for n in EVERYTHING if n != "index0"]


async def test_it_knows_what_a_retry_has_done(lab):
    await lab.run(pipeline(), ["aligna", "sortb"])
    assert await lab.retry(1, ["sorta"]) == ["aligna", "sorta", "sortb"]
    assert await lab.run(pipeline(), resume=2) == ["report0", "sorta"]
    await lab.call("DELETE", "/batches/1")
    async with lab.served.send("admin", "POST", "/batches", {"resume": 2}) as refusal:
        assert "batch 1, which has been deleted" in await refusal.text()
    assert await lab.run(pipeline(), resume=3) == []


@pytest.mark.parametrize(
    ("before", "after", "again"),
    [
        ({"count": 3}, {"count": 3}, ["a1"]),
        ({"count": 2}, {"count": 3}, ["a0", "a1", "a2"]),
        ({"exported": {"PATH": "/a"}}, {"exported": {"PATH": "/b"}}, []),
        ({"exported": {"CUTOFF": "1"}}, {"exported": {"CUTOFF": "2"}}, ["a0"]),
        ({"command": "x > $FAIRQ_BATCH_ID"}, {"command": "x > $FAIRQ_BATCH_ID"}, ["a0"]),
    ],
)
@pytest.mark.sqlite_only
async def test_what_counts_as_a_change(lab, before, after, again):
    await lab.run([{"name": "a", **before}], ["a1"])
    assert await lab.run([{"name": "a", **after}], resume=1) == again


async def test_a_batch_that_is_made_empty_resumes_with_its_first_jobs_and_keeps_the_files(lab):
    await lab.run(pipeline(), ["sortb"])
    await lab.call("PUT", "/batches/1/files/kept", "x")
    checked = await lab.call(
        "POST", "/batches/check", {"resume": 1, "jobs": [{"command": "x", **j} for j in pipeline()]}
    )
    assert checked["to_run"] == [[5, 5], [6, 6]]
    assert await lab.run([], resume=1) == []
    for ran in (["report0", "sortb"], ["index0"]):
        jobs = [{"command": "x", **job} for job in pipeline()]
        await lab.call("POST", "/batches/2/jobs", {"jobs": jobs if ran[1:] else jobs[:1]})
        assert await lab.finish(2) == ran
    assert [file["name"] for file in (await lab.call("GET", "/batches/2/files/"))["files"]] == [
        "kept"
    ]


async def test_a_retry_pairs_ranks_and_gives_new_resources_only_to_what_failed(lab):
    jobs = [
        {"name": "tidy", "count": 3, "after_each": ["b"], "always_run": True},
        {"name": "a", "count": 3, "memory": "1Gi"},
        {"name": "b", "count": 3, "after_each": ["a"], "memory": "64Gi"},
    ]
    await lab.served.submit("admin", *jobs, held=True)
    await lab.call("PATCH", "/batches/1", {"timeout": "2h"})
    await lab.call("POST", "/batches/1/release")
    await lab.finish(1, ["a0", "b1"])
    assert await lab.retry(1, memory="2Gi") == ["a0", "b0", "b1", "tidy0", "tidy1"]
    listed = (await lab.call("GET", "/jobs?batch=2&usage=true"))["jobs"][2:]
    assert [(j["usage"]["memory"] >> 30, j["usage"]["timeout"]) for j in listed] == [
        (2, 7200),
        (64, 7200),
        (2, 7200),
    ]


async def test_a_retry_still_needs_the_batch_that_it_depended_on(lab):
    await lab.run([{"name": "a"}], ["a0"])
    assert await lab.run([{"name": "b"}], depends_on=[{"batch": 1}]) == []
    assert await lab.retry(2) == []
    await lab.retry(1)
    assert await lab.retry(3) == ["b0"]
