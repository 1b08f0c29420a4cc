"""Batch, pool and list files, as people write and save them."""

import json
from datetime import timedelta
from pathlib import Path

import pytest

import fairq
from fairq.client.login import current_login
from fairq.model.errors import FairqError
from fairq.text.batch_file import read_batch, read_settings
from fairq.text.each import Lines, jobs_for_each
from fairq.text.reading import read_text

BATCH = """name: 2024
priority: -010
jobs:
  - command: [sleep, 1.10]
    name: 007
    count: 010
    regions: [no]
    preemptible: yes
    umask: 027
    timeout: 01:30:00
    cwd: ~
    memory:
    group: a #todo
    env: {A: no, 1: 010, B: ~, C: é}
    after: [1.10, 2, '3', 007]
  - &plain
    command: |
      echo a
      \techo b
    count: 1:3
  - <<: *plain
    count: 1_000
"""
FIRST = {"command": ["sleep", "1.10"], "name": "007", "count": 10, "regions": ["no"]}
FIRST |= {"preemptible": True, "umask": "027", "timeout": "01:30:00", "cwd": "~", "memory": None}
FIRST |= {"group": "a"}
FIRST |= {"env": {"A": "no", "1": "010", "B": "~", "C": "é"}, "after": ["1.10", 2, "3", "007"]}
REST = [{"command": "echo a\n\techo b\n", "count": count} for count in ("1:3", 1000)]
POOL = """name: 1
max_instances: 010
half_life: 2:00:00
private: no
rates: {core_hour: 1e-2}
instance: {cpu: 2, labels: {gen: 1.10}}
provider:
  kind: kubernetes
  context: 010
  template: {spec: {a: [{defaultMode: 0644, value: 1, readOnly: true, at: 1:30}]}}
"""
POD = {"spec": {"a": [{"defaultMode": 0o644, "value": "1", "readOnly": True, "at": "1:30"}]}}
SETTINGS = {"name": "1", "max_instances": 10, "half_life": "2:00:00", "private": False}
SETTINGS |= {"rates": {"core_hour": 0.01}, "instance": {"cpu": "2", "labels": {"gen": "1.10"}}}
SETTINGS |= {"provider": {"kind": "kubernetes", "context": "010", "template": POD}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_gives_what_its_author_wrote_however_it_was_saved(tmp_path, encoding, newline):
    def saved(text):
        text = "\ufeff" + text if "16" in encoding else text
        (path := tmp_path / "file").write_bytes(text.replace("\n", newline).encode(encoding))
        return path

    assert read_batch(saved(BATCH)) == {"name": "2024", "priority": -10, "jobs": [FIRST, *REST]}
    assert read_settings(saved(POOL)) == SETTINGS
    assert read_batch(saved('{\n\t"jobs": ["\\ud83d\\ude00"]\n}\n')) == {"jobs": ["\U0001f600"]}
    assert read_batch(saved("jobs:\t\n\t\n- count:\t3\t# c\n")) == {"jobs": [{"count": 3}]}
    tabbed = "jobs:\n- cwd: a\tb\n\t# c\n  command: [curl, http://a:1/?b]\n"
    assert read_batch(saved(tabbed))["jobs"] == [
        {"cwd": "a\tb", "command": ["curl", "http://a:1/?b"]}
    ]
    jobs = jobs_for_each({"command": ["x"]}, Lines(saved("a é \t\n\n \nb\u2028c")))
    assert [job["command"] for job in jobs] == [["x", "a é"], ["x", "b\u2028c"]]


@pytest.mark.parametrize(
    "names", [[".", "./a b ", "./two\nlines", "./é"], ["a", "bc"], ["a"], ["id,file", "1,a.txt"]]
)
def test_a_list_from_find_print0_gives_a_job_for_each_name(tmp_path, names):
    (path := tmp_path / "list").write_text("".join(f"{name}\0" for name in names))
    jobs = jobs_for_each({"command": ["gzip"]}, Lines(path))
    assert [job["command"] for job in jobs] == [["gzip", name] for name in names]


@pytest.mark.parametrize("read", [Lines, read_batch])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("text", ["one\ntwo\n", "one", "один\r\nшлюз"])
def test_an_encoding_that_no_mark_names_is_refused(tmp_path, read, encoding, text):
    (path := tmp_path / "saved").write_text(text, encoding)
    with pytest.raises(FairqError, match=r"saved has NUL bytes.* save it as UTF-8"):
        read(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_file_may_be_saved_on_windows(tmp_path, monkeypatch, encoding):
    (tmp_path / "token").write_text("abc\r\n", encoding)
    monkeypatch.delenv("FAIRQ_TOKEN", raising=False)
    monkeypatch.setenv("FAIRQ_TOKEN_FILE", str(tmp_path / "token"))
    assert current_login("http://127.0.0.1:1").token == "abc"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("jobs:\n\t- command: a", "line 2: a tab stands where"),
        ("jobs:\n\xa0\xa0- command: a", "line 2: a no-break space"),
        ("jobs:\n- command: a\n  count:\xa03", "line 3: a no-break space"),
        ("jobs:\n- command: a\n  command: b", "line 3: the key command is given twice"),
        ('{"jobs": [], "jobs": []}', "the key jobs is given twice"),
        ("jobs:\n- command: ! grep error log", "line 2: YAML takes a leading !"),
        ("jobs:\n- command: echo a: b", "line 2: cannot read .* the whole text in quotes"),
        ("jobs:\n- command: *.sh", "line 2: cannot read .* begins with a sign"),
        ("jobs:\n- command: [echo, a: b]", "line 2: command takes text"),
        ("jobs:\n- command: 'a\n- command: b", "line 2: a quote that begins here"),
        ('jobs:\n- cwd: "C:\\dir"', "line 2: .* use single quotes"),
        ("jobs: []\n---\njobs: []", "line 2: a second document"),
        ("jobs: []\n\x1a", "line 2: remove the control character U\\+001A"),
        ("jobs:\n- {command: a, name: 2}\n- {command: b, after: [2]}", "both an id and a name"),
        ("jobs:\n- command: echo sample #1 > f", "line 2: YAML takes # for a comment"),
        ("jobs:\n- command: #!/bin/bash\n    echo", "line 2: YAML takes #! for a comment"),
        ("jobs:\n- command: >\n    # do it\n    touch f", "line 2: > joins the lines"),
        ("jobs:\n- env: {GPUS: 0,1, X: a}", "line 2: 1 has no value"),
        ("jobs:\n- command: [echo, --x=1,2]", "line 2: a comma ends a word"),
        ("jobs: &a [*a]", "contains itself"),
        pytest.param("jobs:\n" + "- " * 50_000, "nested too deeply", id="deep"),
        ("jobs:\n-\tcommand: a", "line 2: a tab stands where"),
        ("name: éééééééé\n\x1a\n\n\n", "line 2: remove the control character"),
        ("jobs:\n- name: caf\udce9", "line 2: this is not UTF-8"),
    ],
)
def test_a_fault_in_a_file_is_named_with_its_line(tmp_path, text, said):
    (path := tmp_path / "batch.yaml").write_text(text, errors="surrogateescape")
    with pytest.raises(FairqError, match=said):
        read_batch(path)


def test_a_value_that_belies_its_tag_stays_text(tmp_path):
    (path := tmp_path / "batch.yaml").write_text("{jobs: [], held: !!bool maybe, x: !!int ''}")
    assert read_batch(path) == {"jobs": [], "held": "maybe", "x": ""}


@pytest.mark.sqlite_only
def test_a_batch_means_the_same_by_every_way_in(shared, tmp_path):
    job = {"command": ["sleep", 0], "timeout": "1h30m", "env": {"N": 4, "X": 1.5, "ON": True}}
    (tmp_path / "b.json").write_text(text := json.dumps({"name": 7, "jobs": [job]}))
    yaml = "name: 7\njobs: [{command: [sleep, 0], timeout: 1:30:00, env: {N: 4, X: 1.5, ON: true}}]"
    flags = ("--name=7", "--timeout=90min", "--env=N=4", "--env=X=1.5", "--env=ON=true")
    sdk = fairq.Client(shared.url, shared.admin.token)
    batches = [
        shared.admin.submit(job, name=7),
        sdk.submit([job | {"timeout": timedelta(minutes=90)}], name=7).id,
        shared.cli("submit", "-f", tmp_path / "b.json").stdout,
        shared.cli("submit", "-f", "-", input=text).stdout,
        shared.cli("submit", "-f", "-", input=yaml).stdout,
        shared.cli("submit", *flags, "sleep", 0).stdout,
    ]
    for batch in map(int, batches):
        spec = shared.admin.job(batch)["spec"]
        assert (spec["command"], spec["timeout"]) == (["sleep", "0"], 5400)
        assert (spec["env"], sdk.batch(batch).name) == ({"N": "4", "X": "1.5", "ON": "true"}, "7")
    refused = shared.cli("submit", "-f", "-", input="jobs: [{command: x, count: 1:3}]").stderr
    assert "jobs[0].count: must be a whole number from 1 to 99,999,999, not '1:3'" in refused


def test_a_file_under_an_unknown_home_is_only_missing():
    with pytest.raises(FileNotFoundError):
        read_text(Path("~nobody-here/batch.yaml"))
