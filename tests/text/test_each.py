"""`--each`, against GNU parallel."""

import os
import subprocess

import pytest

from fairq.model.errors import FairqError
from fairq.text.commands import invocation_of
from fairq.text.each import Lines, jobs_for_each

from ..support.programs import require
from ..support.trees import read_tree

pytestmark = pytest.mark.sqlite_only

LINES = ["a b.txt", "it's.tar.gz", 'say "hi".txt', "$HOME.txt", "-n", "d.e/f", "*", "a;b&c\\n.t"]
LINES += ["$(touch ran) `touch ran`.x", "{} {.}", "$FAIRQ_RANK", "#2"]
ORDINARY = [
    ["wc", "-c", "--", "{}"],
    ["printf", "%s:%s:%s:%s:%s", "{.}", "{/}", "{//}", "{/.}", "{#}"],
    ["cat", "--"],
    ["echo"],
    ["wc -l <"],
    ["awk '{print $1, NR}' ./{}"],
    ["tr a-z A-Z < {} | sort > ./{.}.out"],
    ["gzip -nc -- {} > ./{}.gz && gzip -dc -- {}.gz"],
    ["cp -- {} ./{//}/copy-{#}-{/}"],
    ["printf '[%s]' \"$(basename -- {} .txt)\" x{}y"],
    ["test -s ./{} && printf '%s\\n' {}: found"],
    ["for n in 1 2; do head -n $n -- {}; done"],
    ["sh -c 'md5sum -- \"$1\"' _"],
    ["perl -ne 'print uc' <"],
]


@pytest.fixture(scope="module")
def cluster(shared):
    shared.cli("pool", "set", "default", "--shared-filesystem", check=True)
    return shared


def with_files(directory):
    for line in LINES:
        (path := directory / line).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"in {line}\nsecond\n")
    (directory / "list").write_text("".join(f"{line}\n" for line in LINES))
    return directory


def run_each(cluster, directory, *arguments):
    done = cluster.cli("submit", "--wait", "--each", "list", *arguments, cwd=directory)
    assert done.returncode == 0, done.stderr
    return [cluster.admin.log(int(done.stdout), n + 1) for n in range(len(LINES))]


@pytest.mark.services
@pytest.mark.parametrize("command", ORDINARY, ids=" ".join)
def test_ordinary_commands_do_as_under_gnu_parallel(cluster, tmp_path, command):
    require("parallel")
    ours, theirs = with_files(tmp_path / "ours"), with_files(tmp_path / "theirs")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PARALLEL_SHELL": "/bin/sh"}
    options = ["parallel", "--keep-order", "--arg-file", "list", *["--quote"] * (len(command) > 1)]
    printed = subprocess.check_output([*options, *command], cwd=theirs, env=env)
    assert b"".join(run_each(cluster, ours, "--", *command)) == printed
    assert read_tree(ours) == read_tree(theirs)


def outputs(directory, command, lines=LINES, **fields):
    """Without a cluster, for speed."""
    (directory / "list").write_text("\n".join(lines))
    for job in jobs_for_each({"command": command, **fields}, Lines(directory / "list")):
        argv, script, rest = invocation_of(
            job["command"], job.get("shell"), job.get("arguments", ())
        )
        if script:
            (directory / "script").write_text(script)
            argv = [*argv, "script", *rest]
        env = {"PATH": os.environ["PATH"]} | job["exported"]
        yield subprocess.check_output(argv, cwd=directory, env=env, text=True, input="")


@pytest.mark.parametrize(
    "command",
    [
        'printf %s "$1"',
        'printf %s "$@"',
        'printf %s "$FAIRQ_LINE"',
        "printf %s # it's the line, {} or $1",
        "printf %s;\n",
        'printf "%s" "{}"',
        "printf %s '{}'",
        'printf %s "`printf %s {}`"',
        "cat <<E | tr -d '\\n'\n{}\nE",
        "sh -c 'printf %s \"{}\"'",
        'env bash -ec "printf %s {}"',
        'bash -c ": $PWD; printf %s {}"',
        "#!/usr/bin/env bash\nprintf %s $'{}'",
        "#!/usr/bin/env perl\nmy $none = {}; print $ARGV[0]",
        ["bash", "-o", "pipefail", "-c", "printf %s {}"],
        ["sh", "-c", 'printf %s "$1"'],
        ["sh", "-c", 'printf %s "$0"'],
        ["sh", "-c", 'printf %s "$1"', "_", "{}"],
        ["sh", "-c", "printf %s"],
        ["env", "sh", "-c", "printf %s '{}'"],
        ["env", "sh", "-c", "printf %s"],
        ["perl", "-e", "print $ENV{FAIRQ_LINE}"],
    ],
    ids=repr,
)
def test_the_line_arrives_whole_wherever_it_is_asked_for(tmp_path, command):
    assert list(outputs(tmp_path, command)) == LINES
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "command",
    [
        'f() { printf %s "$1"; }; f',
        "set -- other; perl -e 'print $1' > /dev/null; printf %s",
        "flock lock -c 'printf %s {}'",
        ["flock", "lock", "-c", "printf %s {}"],
        "\n#!/bin/bash\n[[ a ]] && printf %s {}",
    ],
    ids=repr,
)
def test_an_unknown_program_takes_any_line_that_starts_no_command(tmp_path, command):
    lines = ["a b.txt", "-n", "*", "#2", "é"]
    assert list(outputs(tmp_path, command, lines)) == lines
    with pytest.raises(FairqError, match=r"line 2, 'a;b', has ';'.* FAIRQ_LINE"):
        list(outputs(tmp_path, command, ["a", "a;b"]))


def test_plain_lines_may_stand_in_code_and_braces_can_be_kept(tmp_path):
    assert list(outputs(tmp_path, ["perl", "-e", "print '{}'"], ["a b"])) == ["a b"]
    assert list(outputs(tmp_path, "echo $(({} * 2)) \\{} '\\{.}' ${#}", ["21"])) == [
        "42 {} {.} 1\n"
    ]
    assert list(outputs(tmp_path, r'printf %s "a\\{}" b{2} \{1}', ["c"])) == ["a\\cb{2}{1}"]
    assert list(outputs(tmp_path, ["sh", "-c"], ["echo a | wc -l"])) == ["1\n"]
    assert list(outputs(tmp_path, ["echo", "\\{}"], ["a"])) == ["{} a\n"]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (["perl", "-e", "f('{}')"], "line 2, .* perl might read as code.* FAIRQ_LINE"),
        ("python3 -uc \"open('{}')\"", "line 2, .* python3 might read"),
        ("perl -ne 'print uc' {}", "line 4, .* perl might read"),  # It runs a name that ends in |.
        ("eval echo {}", "line 1, .* eval might read"),
        (["ssh", "host", "cat", "{}"], "line 1, .* ssh might read"),
        (["timeout", "9", "ssh", "host", "cat"], "line 1, .* ssh might read"),
        ('sh -c "echo $(pwd) {}"', "a second shell would read line 1"),
        ("{}", "If each line is a command"),
        *(
            (f"echo a{{2}} {other} {{}}", "--each has no")
            for other in ("{1}", "{2/.}", "{%}", "{= s/a// =}")
        ),
        ("echo {1..{}}", "seq"),
        ("#!/usr/bin/perl\nopen F, '{}'", "left as it is"),
        ("echo $(({} + 1))", "would read line 1"),
        ("cat <<'E'\n{}\nE", "quoted here-document"),
        *((text, "write {} where it goes") for text in ("ls &", "ls |", "(ls)", "A=1", "# ls")),
        *((text, "write {} where it goes") for text in ("for a in b; do c; done", "sh -c 'ls'")),
    ],
    ids=repr,
)
def test_a_command_that_the_line_cannot_reach_as_data_is_refused(tmp_path, command, said):
    with pytest.raises(FairqError, match=said):
        list(outputs(tmp_path, command))


def test_it_is_an_array_whose_line_reaches_every_field(cluster, tmp_path):
    flags = ["--name=n {/}", "--attribute=sample={}", "--env=S=<{}>", "--input=in={}"]
    flags += ["--output=o=res/{}.txt", "--output=o=res/$FAIRQ_RANK.rank", "--cwd=$FAIRQ_IO"]
    command = 'head -1 in > o; printf "%s/%s %s" $FAIRQ_RANK $FAIRQ_COUNT "$S"'
    logs = run_each(cluster, with_files(tmp_path), *flags, command)
    assert logs == [f"{rank}/12 <{line}>".encode() for rank, line in enumerate(LINES)]
    written = [(f"{line}.txt", f"{rank}.rank", f"in {line}\n") for rank, line in enumerate(LINES)]
    assert read_tree(tmp_path / "res") == {
        n: text.encode() for *names, text in written for n in names
    }
    job = cluster.admin.get("/jobs?limit=6")["jobs"][-1]
    assert (job["name"], job["attributes"]) == ("n f", {"sample": "d.e/f"})


def test_lines_that_lead_to_one_file_are_refused_and_spaces_are_mentioned(cluster, tmp_path):
    flags = ("submit", "--each", "-", "--output", "o={/.}.out", "true")
    done = cluster.cli(*flags, input="a/x.txt \n b/x.csv\n", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    for said in (
        "left out the spaces at the end of line 1",
        "start of line 2",
        f"{tmp_path}/x.out",
    ):
        assert said in done.stderr
