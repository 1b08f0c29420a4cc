"""Keeps one job from overwriting a file that another has merged into the same directory."""

import hashlib

import msgspec

from ...db.database import Database, Row
from ...model import STRIDE, make_key
from ...model.errors import existing
from ...model.specs import JobSpec, with_row
from ...submission.fingerprints import own_fingerprints, row_of, step_of
from ..http import Services

ANCESTORS_ASKED = 1_000


async def _job(services: Services, key: int) -> JobSpec:
    """The spec of this one job of its array."""
    origin, encoded = existing(await services.database.read_one("spec_of_job", id=key), "job")
    job = msgspec.json.decode(services.keyring.seals.open_spec(encoded), type=JobSpec)
    job.array_size, job.count, job.first_rank = job.size, 1, job.first_rank + key - origin
    return job


async def claim(services: Services, key: int, files: dict[str, str]) -> dict[str, str]:
    """Give the job these places, each for a file of that content. Returns those that stay another
    job's, each with what to call that job."""
    database, batch_id = services.database, key // STRIDE
    job = await _job(services, key)
    work, step = next(own_fingerprints(job)).own.hex(), step_of(job)
    name = with_row(job.name, row_of(job), "{} {}") or ""
    places = {hashlib.sha256(place.encode()).hexdigest()[:32]: place for place in files}
    rows: dict[str, Row] = {
        digest: (batch_id, digest, work, key % STRIDE, name[:255], step, files[place][:255], 0)
        for digest, place in places.items()
    }
    taken, ancestors = {}, None
    async with services.merge_lock(batch_id):
        for row in await database.read("merged_files_at", batch=batch_id, places=list(places)):
            if row.work == work and row.job in (0, key % STRIDE):
                continue
            if row.content == files[places[row.place]]:
                del rows[row.place]  # Nothing is lost, and the file stays the first job's.
                continue
            if ancestors is None:
                ancestors = await _ancestors(services, batch_id, job)
            if not await _is_replaceable(services, batch_id, row, step, ancestors):
                whose = f"job {batch_id}.{row.job}" if row.job else "a job of an earlier batch"
                taken[places[row.place]] = f"{whose} ({row.name})" if row.name else whose
                rows[row.place] = (batch_id, *row[:-1], 1)
        async with database.transaction() as transaction:
            await transaction.write_rows("put_merged_files", list(rows.values()))
    return taken


async def _is_replaceable(
    services: Services, batch_id: int, row: Row, step: str, ancestors: set[str | int]
) -> bool:
    """A job may replace the files of those that it runs after. A retry or a resume no longer says
    which those were, so there another step may, unless it was refused before."""
    if not row.job:
        return row.step != step and not row.contested
    if row.job in ancestors:
        return True
    return (await _job(services, make_key(batch_id, row.job))).name in ancestors


async def _ancestors(services: Services, batch_id: int, job: JobSpec) -> set[str | int]:
    """The names and ids that a job runs after, directly or not."""
    found: set[str | int] = set()
    waiting = [*job.after, *job.after_each]
    while waiting and len(found) < ANCESTORS_ASKED:
        if (parent := waiting.pop()) in found:
            continue
        found.add(parent)
        if isinstance(parent, int):
            key = make_key(batch_id, parent)
        else:
            span = {"low": make_key(batch_id), "high": make_key(batch_id + 1)}
            row = await services.database.read_one("first_job_named", **span, name=parent)
            key = row.id if row else 0
        if key:
            spec = await _job(services, key)
            waiting += (*spec.after, *spec.after_each)
    return found


async def inherit(database: Database, old: int, new: int, kept_work: set[str] | None) -> None:
    """A retry takes over all merges, and a resume those of the jobs that it leaves out."""
    after = ""
    while rows := await database.read("merged_files_after", batch=old, after=after):
        after = rows[-1].place
        kept = [
            (new, row.place, row.work, 0, *row[3:])
            for row in rows
            if kept_work is None or row.work in kept_work
        ]
        async with database.transaction() as transaction:
            await transaction.write_rows("put_merged_files", kept)
