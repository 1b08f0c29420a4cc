"""The transfer engine, on local files. Faults are injected through a store that fails."""

import io
import os
from contextlib import contextmanager

import pytest

from fairq.model.specs import Transfer
from fairq.storage import copier
from fairq.storage.local import LocalStore
from fairq.storage.store import Content, DirectoryEntry, Kinds, Store
from fairq.worker.host.views import NOBODY
from fairq.worker.runner.spawning import AsUser

from ..support.programs import require
from ..support.trees import AWKWARD_FILES, read_tree, write_tree


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(copier, "RETRY_DELAYS", (0, 0))
    write_tree(tmp_path, {"a": b"1", "b": b"22", "d/x": b"333", "d/e/a": b"4", "there/old": b"5"})


def copy(source, to, to_is=None, **served):
    return copier.copy([Transfer(source, to, to_is)], {f"{k}:": v for k, v in served.items()})


@pytest.mark.parametrize(
    ("source", "to", "to_is", "made"),
    [
        ("a", "new/deep/c", None, {"new/deep/c"}),
        ("a", "new/", None, {"new/a"}),
        ("a", "new", "directory", {"new/a"}),
        ("a", "there", "infer", {"there/a"}),
        ("a", "new", "infer", {"new"}),
        ("d", "there", None, {"there/x", "there/e/a"}),
        ("d", "there/", "target", {"there/x", "there/e/a"}),
        ("d/", "there", "infer", {"there/d/x", "there/d/e/a"}),
        ("d/.", "there", "infer", {"there/x", "there/e/a"}),
        (["a", "d"], "new", None, {"new/a", "new/d/x", "new/d/e/a"}),
    ],
)
def test_where_things_land(tmp_path, source, to, to_is, made):
    before = read_tree(tmp_path)
    reports = copy(source, to, to_is)
    assert read_tree(tmp_path).keys() - before.keys() == made
    assert (sum(r.files for r in reports), sum(r.n_errors for r in reports)) == (len(made), 0)


@pytest.mark.parametrize(
    ("source", "to", "to_is", "code"),
    [
        ("ghost", "new", None, "not_found"),
        ("a/", "new", None, "not_found"),
        ("d", "a", "infer", "directory_onto_file"),
        ("b", "a/under", None, "directory_onto_file"),
        ("a", "there", "target", "file_onto_directory"),
        (["a", "d"], "b", "infer", "several_onto_one"),
        (["a", "b"], "new", "target", "several_onto_one"),
        ("d", "d/e/", None, "into_itself"),
        ("a", ".", None, "into_itself"),
        ("a", "memory://x", None, "failed"),
        ("a", "a/y", None, "directory_onto_file"),
        ("nonsense://x", "new", None, "failed"),
    ],
)
def test_a_refusal_is_named_and_changes_nothing(tmp_path, source, to, to_is, code):
    before = read_tree(tmp_path)
    assert {error.code for report in copy(source, to, to_is) for error in report.errors} == {code}
    assert read_tree(tmp_path) == before


def test_one_failure_hides_no_other_and_stops_nothing(tmp_path):
    os.mkfifo("d/pipe")
    os.symlink("nowhere", "d/dangling")
    os.symlink("..", "d/e/up")
    os.symlink("../b", "d/link")
    reports = copy(["ghost", "d", "a", "d/e/a"], "out/")
    assert [(r.files, r.bytes, sorted(e.code for e in r.errors)) for r in reports] == [
        (0, 0, ["not_found"]),
        (3, 6, ["failed", "into_itself", "not_found"]),
        (1, 1, []),
        (0, 0, ["several_onto_one"]),
    ]
    assert read_tree(tmp_path / "out") == {"a": b"1", "d/x": b"333", "d/e/a": b"4", "d/link": b"22"}


def test_names_modes_and_empty_directories_survive(tmp_path):
    files = AWKWARD_FILES | {os.fsdecode(b"latin\xe9"): b"x"} | {f"n/{n}": b"" for n in range(600)}
    write_tree(tmp_path / "in", files)
    os.chmod("in/empty", 0o700)
    os.mkdir("in/hollow")
    assert copy("in", "out")[0].files == len(files)
    assert read_tree(tmp_path / "out") == files
    assert os.stat("out/empty").st_mode & 0o777 == 0o700
    assert os.listdir("out/hollow") == []


def attributes(path):
    return os.stat(path).st_mode & 0o777, os.stat(path).st_mtime_ns


def test_files_and_new_directories_keep_their_times_and_modes():
    for number, (path, mode) in enumerate({"d/x": 0o666, "d/e/a": 0o400, "d/e": 0o550}.items()):
        os.utime(path, ns=(0, 10**18 + number))
        os.chmod(path, mode)
    before = attributes("there")
    copy("d", "out")
    copy("d", "there", "target")
    for path in ("x", "e/a", "e", "."):
        assert attributes(f"out/{path}") == attributes(f"d/{path}")
    assert attributes("there")[0] == before[0]


def test_a_copy_goes_through_the_links_of_its_target(tmp_path):
    os.symlink("there/old", "soft")
    os.link("b", "hard")
    os.symlink(os.devnull, "null")
    assert [copy("a", target)[0].n_errors for target in ("soft", "hard", "null")] == [0, 0, 0]
    assert [(tmp_path / name).read_bytes() for name in ("there/old", "b")] == [b"1", b"1"]
    assert [os.path.islink("soft"), os.path.isfile("null")] == [True, False]
    assert "same file" in copy("b", "hard")[0].errors[0].detail
    assert (tmp_path / "b").read_bytes() == b"1"


def test_a_read_only_file_is_spared_unless_it_is_the_copy_of_one(tmp_path):
    for path in (tmp_path, "a", "b", "there", "there/old"):
        os.chown(path, *[65534 if os.geteuid() == 0 else -1] * 2)
    os.chmod("there/old", 0o444)
    os.chmod("b", 0o444)
    with AsUser(NOBODY if os.geteuid() == 0 else None):
        with pytest.raises(PermissionError):
            LocalStore().send("a", LocalStore(), "there/old")
        assert LocalStore().send("b", LocalStore(), "there/old") == 2


class CutShort(LocalStore):
    """Its first `failures` reads end early."""

    send = Store.send

    def __init__(self, failures):
        super().__init__()
        self.failures = failures

    @contextmanager
    def read(self, path):
        self.failures -= 1
        yield Content(io.BytesIO(b"who" if self.failures >= 0 else b"whole"), 5)


@pytest.mark.parametrize(("failures", "left", "errors"), [(2, b"whole", 0), (3, b"5", 1)])
def test_a_passing_fault_is_retried_and_no_partial_file_is_left(tmp_path, failures, left, errors):
    [report] = copy("cut:a", "there/old", cut=CutShort(failures))
    assert (report.n_errors, read_tree(tmp_path / "there")) == (errors, {"old": left})


class Ambiguous(LocalStore):
    """As S3 can be, and SeaweedFS cannot: `d/e` is a file too."""

    def kinds(self, path):
        return Kinds(True, True) if path == "d/e" else super().kinds(path)

    def entries(self, path):
        return [
            *super().entries(path),
            *[DirectoryEntry("e", False), DirectoryEntry("..", True)] * (path == "d"),
        ]


def test_a_name_that_is_both_a_file_and_a_directory_is_refused(tmp_path):
    reports = copy(["odd:d/e", "odd:d", "odd:d/e/"], "out", odd=Ambiguous())
    assert [[error.code for error in report.errors] for report in reports] == [
        ["file_and_directory"],
        ["failed", "file_and_directory"],
        [],
    ]
    assert read_tree(tmp_path / "out") == {"d/x": b"333", "e/a": b"4"}


def test_directories_of_one_name_merge_but_no_file_is_overwritten(tmp_path):
    write_tree(tmp_path, {"other/d/x": b"second", "other/d/y": b"new"})
    assert [[e.code for e in r.errors] for r in copy(["d", "other/d"], "out")] == [
        [],
        ["several_onto_one"],
    ]
    assert read_tree(tmp_path / "out/d") == {"x": b"333", "e/a": b"4", "y": b"new"}


@pytest.mark.parametrize(
    ("new", "old", "result"),
    [(0o644, 0o600, 0o600), (0o755, 0o640, 0o750), (0o600, 0o664, 0o600), (0o666, 0o644, 0o644)],
)
@pytest.mark.parametrize("has_another_name", [False, True])
def test_an_overwrite_never_widens_a_mode(new, old, result, has_another_name):
    os.chmod("a", new)
    os.chmod("there/old", old)
    if has_another_name:
        os.link("there/old", "link")
    LocalStore().send("a", LocalStore(), "there/old")
    assert os.stat("there/old").st_mode & 0o777 == result


def test_an_overwrite_opens_a_file_to_no_other_group():
    require(root=True)
    os.chown("there/old", -1, 65534)
    LocalStore().send("a", LocalStore(), "there/old")
    assert os.stat("there/old").st_gid == 65534
