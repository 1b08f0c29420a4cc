"""What is packed of a folder that is given as a `workdir`."""

import io
import os
import shutil
import subprocess
import tarfile

import pytest

from fairq.client.workdir import pack
from fairq.model import FairqError

from ..support.trees import write_tree


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Git's settings are only those that a test makes."""
    monkeypatch.setenv("HOME", str(made := tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return made


def git(folder, *words):
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    subprocess.run(["git", *author, *words], cwd=folder, check=True, capture_output=True)


def write(folder, names, rules=None):
    files = dict.fromkeys(names.split(), b"")
    write_tree(folder, files if rules is None else files | {".gitignore": rules.encode()})


def packed(folder):
    """With a slash after each folder, and without git's own files."""
    pack(folder, archive := io.BytesIO())
    with tarfile.open(fileobj=io.BytesIO(archive.getvalue())) as tar:
        return " ".join(each.name + "/" * each.isdir() for each in tar if ".git" not in each.name)


@pytest.mark.parametrize("repository", ["none", "sound", "unreadable"])
@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        ("*\n!*/\n!*.py\n", "a.py logs/ src/ src/b.py src/data/"),
        ("\ufeff/logs/\r\n*.log\r\n!keep.log\r\n", "a.py keep.log src/ src/b.py src/data/"),
        ("[z-a]\n*.log\ndata/\n", "a.py logs/ src/ src/b.py"),
    ],
)
def test_gits_rules_are_obeyed(tmp_path, repository, rules, expected):
    write(tmp_path, "a.py keep.log logs/a.log src/b.py src/data/b.log", rules)
    write(tmp_path, "env/pyvenv.cfg env/c.py src/__pycache__/b.py")
    if repository == "sound":
        git(tmp_path, "init")
    elif repository == "unreadable":
        (tmp_path / ".git").write_text("gitdir: gone\n")
    assert packed(tmp_path) == expected


def test_tracked_files_are_sent_as_they_are_now(tmp_path):
    write(tmp_path, "deleted data/forced data/other new", "data/\n")
    git(tmp_path, "init")
    git(tmp_path, "add", "-f", "deleted", "data/forced")
    (tmp_path / "deleted").unlink()
    (tmp_path / "empty").mkdir()
    assert packed(tmp_path) == "data/ data/forced empty/ new"


def test_the_global_ignore_file_counts(tmp_path, home):
    write_tree(home, {".config/git/ignore": b".env\n"})
    write(tmp_path, ".env a")
    assert packed(tmp_path) == "a"
    git(tmp_path, "init")
    assert packed(tmp_path) == "a"


def test_a_submodule_is_sent_by_its_own_rules(tmp_path):
    write(library := tmp_path / "library", "a.py", "*.o\n")
    write(code := tmp_path / "code", "b.o")
    for words in (["init"], ["add", "."], ["commit", "-m", "all"]):
        git(library, *words)
    git(code, "init")
    git(code, "-c", "protocol.file.allow=always", "submodule", "add", library, "lib")
    write(code / "lib", "a.o new.py")
    assert packed(code) == "b.o lib/ lib/a.py lib/new.py"


@pytest.mark.parametrize("is_readable", [True, False])
def test_rules_above_count_unless_they_ignore_the_folder_itself(tmp_path, is_readable):
    write(tmp_path, "code/a code/a.log only/a.log", "*.log\nbuild/\n")
    write(tmp_path / "build/deep", "a a.tmp", "*.tmp\n")
    git(tmp_path, "init")
    if not is_readable:
        (tmp_path / ".git/HEAD").unlink()
    assert [packed(tmp_path / name) for name in ("code", "build/deep", "only")] == ["a", "a", ""]


def test_a_hooks_repository_is_not_taken_for_the_folders(tmp_path, monkeypatch):
    write(tmp_path / "code", "a.log b.log", "*.log\n")
    git(tmp_path / "code", "init")
    git(tmp_path / "code", "add", "-f", "a.log")
    git(tmp_path, "init", "other")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other/.git"))
    assert packed(tmp_path / "code") == "a.log"


def test_without_git_nothing_that_may_be_ignored_is_sent(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert not shutil.which("git")
    write(tmp_path, "a src/.env")
    assert packed(tmp_path) == "a src/ src/.env"
    write(tmp_path / "src", "", ".env\n")
    with pytest.raises(FairqError, match="install git"):
        packed(tmp_path)


def test_the_digest_follows_contents_and_not_times(tmp_path):
    write(tmp_path, "a.py")
    digest = pack(tmp_path, io.BytesIO())
    os.utime(tmp_path / "a.py", (1, 1))
    assert pack(tmp_path, io.BytesIO()) == digest
    (tmp_path / "a.py").write_text("1")
    assert pack(tmp_path, io.BytesIO()) != digest
