"""Names that are not UTF-8, broken archives, and files that vanish while they are counted."""

import gzip
import io
import os
import random
import tarfile
from pathlib import Path

import msgspec
import pytest

from fairq.model.files import PREFIX, READ, FileState
from fairq.storage import states
from fairq.worker.attempts.attempt import WorkerAttempt
from fairq.worker.host import cgroups, images
from fairq.worker.runner.protocol import Outcome
from fairq.worker.stager import Report, Stager, Task

LATIN = os.fsdecode(b"caf\xe9")


@pytest.fixture
def here(tmp_path, monkeypatch):
    (made := tmp_path / "job").mkdir()
    monkeypatch.chdir(made)
    return made


def stage(**fields):
    task = Task([], {"FAIRQ_BATCH_ID": "1"}, "http://127.0.0.1:9", "", **fields)
    return msgspec.json.decode(Stager().answer(msgspec.json.encode(task))[1], type=Report)


def test_a_job_gets_its_result_though_it_names_a_path_that_is_not_utf_8():
    outcome = Outcome("exited", 0, files=(0, 1, [(f"/{LATIN}", READ, None, states.MISSING)]))
    assert b"?a name is not UTF-8" in WorkerAttempt((1, 1), "").result_of(outcome).details


@pytest.mark.parametrize(
    ("files", "doubt"),
    [([f"ref.{LATIN}"], "is not UTF-8"), (["ref.1", "ref.2", "other"], "has over 2 entries")],
)
def test_a_prefix_whose_files_cannot_be_listed_is_in_doubt(here, monkeypatch, files, doubt):
    monkeypatch.setattr(states, "MOST_ENTRIES", 2)
    names = {f"{here}/ref": PREFIX}
    for name in files:
        (here / name).touch()
    [(place, _, _, state)] = states.uses_of(names, states.look(names), 0)
    assert place in names
    assert doubt in FileState(*state).doubt


def test_the_copier_reports_on_a_new_file_whose_name_is_not_utf_8(here, tmp_path):
    (here / LATIN).touch()
    report = stage(is_output=True, may_overwrite=True, keep=(str(tmp_path / "kept"), 0))
    assert [(each.source, each.files) for each in report.sources] == [(r"./caf\udce9", 1)]


def archive_of(member, content=b""):
    member.size = len(content)
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def broken_archives():
    whole = archive_of(tarfile.TarInfo("big"), random.Random(0).randbytes(200_000))
    start = gzip.compress(whole[:100_000])
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.LNKTYPE, "absent"
    return {
        "checksum": start[:-8] + bytes(8),
        "compression": start + start[:10] + b"\xff" * 20,
        "link": archive_of(link),
    }


@pytest.mark.parametrize("fault", ["checksum", "compression", "link"])
def test_a_broken_workdir_is_said_to_be_so(here, tmp_path, fault):
    (path := tmp_path / "workdir").write_bytes(broken_archives()[fault])
    [source] = stage(workdir=str(path)).sources
    assert source.errors[0].detail == "cannot unpack: it is not a whole tar archive"


def test_an_image_is_measured_while_another_of_its_trees_is_renamed(here, monkeypatch):
    (here / "stays").write_bytes(b"x" * 4096)
    size = images._size_of(here)
    monkeypatch.setattr(images.os, "walk", lambda _: [(here, [], ["gone", "stays"])])
    assert images._size_of(here) == size


def test_control_groups_are_found_beside_a_mount_whose_name_is_not_utf_8(here, monkeypatch):
    (here / "cgroup").write_text("0::/ours\n")
    mounts = b"1 0 0:1 / /caf\xe9 rw - ext4 disk rw\n2 0 0:2 / /groups rw - cgroup2 none rw\n"
    (here / "mountinfo").write_bytes(mounts)
    monkeypatch.setattr(
        cgroups, "Path", lambda top, *rest: Path(top.replace("/proc/self", str(here)), *rest)
    )
    assert cgroups.own_places() == {"": "/groups/ours"}
