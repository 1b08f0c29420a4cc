"""What the command line says unasked, so that nobody has to look for it."""

import json
import re
import subprocess

import pytest
from typer.main import get_command

from docs.reference.generate import leaves
from fairq.cli.main import HEADINGS, build_app
from fairq.cli.progress import Progress, of_bytes
from fairq.model.specs import Transfer
from fairq.storage.copier import copy, size_of

from ..support.processes import FAIRQ
from ..support.terminals import Terminal

pytestmark = pytest.mark.sqlite_only


def submitted(shared, tmp_path, jobs, *flags):
    (file := tmp_path / "batch.json").write_text(json.dumps({"jobs": jobs}))
    result = shared.cli("submit", "--wait", "-f", file, *flags)
    return int(result.stdout), re.sub(r"(?m)^batch \d+ waits .*\n", "", result.stderr)


def test_a_failed_batch_gives_its_causes_and_a_command_that_mends_them(shared, tmp_path):
    bar = r"printf '1%%\r50%%\r\033[31m99%%\033[0m\033]0;title\n'"
    jobs = [
        {"command": f"seq 100; {bar}; [ -e {tmp_path}/mended ]", "count": 7, "name": "a\x1bb"},
        {"command": f"[ -e {tmp_path}/mended ] || sleep 60", "timeout": "1s"},
        {"command": "true"},
    ]
    batch, said = submitted(shared, tmp_path, jobs)
    first, listed, *log, rest = said.splitlines()[:8]
    assert first == "7 jobs failed: exit code 1"
    assert listed.startswith(f"  {batch}.1 (a\\x1bb), {batch}.2") and listed.endswith(", ...")
    assert log == ["  | 97", "  | 98", "  | 99", "  | 100", "  | 99%\\x1b]0;title"]
    assert rest == f"  the rest of that log: fairq logs {batch}.1"
    assert "1 job failed: timed out after 1 s" in said
    assert said.startswith(shared.cli("show", batch).stderr[:200])
    remedy = re.search(r": fairq (retry .*)", said)[1]
    assert remedy == f"retry {batch} --timeout 2s"
    (tmp_path / "mended").touch()
    assert shared.admin.wait(int(shared.cli(*remedy.split()).stdout))["state"] == "Success"


def test_jobs_that_ran_out_of_memory_are_one_cause(shared, tmp_path):
    hog = "head -c 999M /dev/zero | tail | sleep 60"
    jobs = [{"command": hog, "memory": f"{size}Mi"} for size in (20, 30)]
    batch, said = submitted(shared, tmp_path, jobs)
    assert "2 jobs failed: out of memory\n" in said
    assert f"fairq retry {batch} --memory 60Mi\n" in said


def test_the_logs_of_a_whole_batch(shared, tmp_path):
    jobs = [
        {"command": "printf 'one\\ntwo'", "name": "first"},
        {"command": "true"},
        {"command": "seq 3; false", "name": "bad"},
        {"command": "echo never", "after": ["bad"]},
    ]
    batch, _ = submitted(shared, tmp_path, jobs)
    whole = f"==> {batch}.1 first <==\none\ntwo\n==> {batch}.3 bad <==\n1\n2\n3\n"
    assert shared.cli("logs", batch).stdout == shared.cli("logs", "-f", batch).stdout == whole
    assert shared.cli("logs", batch, "--failed", "--tail=1").stdout == f"==> {batch}.3 bad <==\n3\n"
    logs = json.loads(shared.cli("logs", batch, "--json").stdout)["logs"]
    assert [each["log"] for each in logs] == ["one\ntwo", "", "1\n2\n3\n"]
    assert "no batch" in shared.cli("logs", 10**9, "--failed").stderr


def test_flags_override_a_file(shared, tmp_path):
    shared.cli("pool", "set", "other", check=True)
    own = {"pool": "other", "cpu": 2, "env": {"A": "file", "B": "file"}}
    jobs = [{"command": "echo $A $B $FAIRQ_CPU"} | fields for fields in (own, {})]
    batch, _ = submitted(shared, tmp_path, jobs, "--pool=default", "--cpu=3", "--env=A=flag")
    assert [shared.admin.log(batch, job) for job in (1, 2)] == [b"flag file 3\n", b"flag 3\n"]
    refused = shared.cli("submit", "-f", tmp_path / "batch.json", "--count=2")
    assert "--file cannot go with count" in refused.stderr


def test_every_command_is_under_a_heading_and_has_an_example_of_its_own_flags():
    group = get_command(build_app())
    assert sorted(" ".join(HEADINGS.values()).split()) == sorted(group.commands)
    for name, command in leaves("fairq", group):
        example = re.search(rf"For example: .*?{name}\b(.*?)(, or|$| [<>|] )", command.help, re.M)
        assert example, name
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        words = re.sub(r"\$\(.*\)| -- .*|'.*", "", example[1]).split()
        assert {word for word in words if word.startswith("--")} <= flags, name


def test_progress_has_a_rate_and_the_time_left(monkeypatch, capsys):
    now = [0]
    monkeypatch.setattr("fairq.cli.progress.time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr("os.get_terminal_size", lambda _: type("Size", (), {"columns": 80}))
    for kind, label, unit in ((Progress, "batch 1", 1), (of_bytes, "copying", 2**20)):
        with kind(label) as progress:
            progress.is_shown = True
            progress.set(0, 400 * unit)
            now[0] += 50
            progress.add(100 * unit)
    assert capsys.readouterr().err.split("\r\x1b[K") == [
        *("", "batch 1 [#####---------------] 100/400, 2/s, 2m30s left"),
        *("", "copying [#####---------------] 100Mi/400Mi, 2Mi/s, 2m30s left", ""),
    ]


def test_a_copy_counts_the_bytes_that_it_expects(tmp_path):
    (tmp_path / "from/inner").mkdir(parents=True)
    for name, size in (("a", 5), ("inner/b", 3 * 2**20), ("empty", 0)):
        (tmp_path / "from" / name).write_bytes(bytes(size))
    counted, source = [], str(tmp_path / "from")
    copy([Transfer(source, str(tmp_path / "to"))], {}, on_bytes=counted.append)
    assert sum(counted) == size_of(source, {}) == 5 + 3 * 2**20


def test_a_wait_on_a_terminal_shows_its_progress(shared, tmp_path):
    gate = f"until [ $FAIRQ_RANK = 0 -o -e {tmp_path}/$FAIRQ_RANK ]; do sleep 0.05; done"
    batch = shared.admin.submit({"command": gate, "count": 3})
    with Terminal(shared, shared.client_env(), "wait", batch) as terminal:
        terminal.expect(r"\] 1/3")
        (tmp_path / "1").touch()
        terminal.expect(r"\] 2/3, [\d.]+/s, \w+ left")
        (tmp_path / "2").touch()
        terminal.expect(rf"\x1b\[Kbatch {batch}: Success")


def test_the_file_of_errors_is_named_as_the_worker_named_it(shared, tmp_path):
    file = f"{tmp_path}/$FAIRQ_SLURM_ID-$FAIRQ_INDEX"
    task = {"command": "[ $FAIRQ_INDEX = 5 ]", "indices": "5,7", "slurm": True, "stderr": file}
    _, said = submitted(shared, tmp_path, [{"command": "true"}, task])
    [written] = tmp_path.glob("*-7")
    assert f".3 are in {written}\n" in said


@pytest.mark.services
def test_up_goes_into_the_background_and_down_stops_it(deployment):
    def fairq(*words):
        options = {"capture_output": True, "text": True, "timeout": 60, "env": deployment.env}
        return subprocess.run([FAIRQ, *words], **options)

    refused = fairq("up", "--background", "--cores=many")
    assert (refused.returncode, "--cores" in refused.stderr) == (1, True)
    try:
        assert "to sign in to the dashboard" in fairq("up", "--background", "--port=0").stderr
        assert "already up" in fairq("up", "--background").stderr
        assert fairq("run", "echo", "hello").stdout == "hello\n"
        held = fairq("submit", "--hold", "true").stdout.strip()
        assert fairq("down").returncode == 0
        assert "no `fairq up` runs" in fairq("down").stderr
        assert fairq("up", "--background", "--port=0").returncode == 0
        assert fairq("release", held).returncode == fairq("wait", held).returncode == 0
    finally:
        fairq("down")
