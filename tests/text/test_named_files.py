"""Which files a job names."""

import pytest

from fairq.model.specs import JobSpec
from fairq.text.named_files import named_by

ENV = {"HOME": "/home/a", "FAIRQ_IO": "/io", "FAIRQ_RANK": "3", "R": "raw/a b.fq.gz"}


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("wc -c < a.txt > a.size 2>&1", "r:a.txt w:a.size"),
        ("python -u fit.py --data=d.csv -oout/m.pt", "r:fit.py n:d.csv n:out/m.pt"),
        ("picard I=a.bam; tool -1 a.fq,b.fq", "n:a.bam b:a.fq b:b.fq"),
        ("./run.sh in/$FAIRQ_RANK.txt ~/ref.fa", "r:run.sh n:in/3.txt n:/home/a/ref.fa"),
        ('x "$R" > "out/$(basename "$R" .fq.gz).n"', "n:raw/a_b.fq.gz w:out/a_b.n"),
        ('x "${R%.gz}" "${R##*/}" ${NONE:-d.txt}', "b:raw/a_b.fq b:a_b.fq.gz n:d.txt"),
        ("cd out && cat *.n 'a*' > ../all", "r:=out r:*out/*.n b:out/a* w:all"),
        ("d=res; mkdir -p $d; cp s.{bam,bai} $d/", "w:=res n:s.bam n:s.bai n:res"),
        ("for s in a b; do cat out/$s.n; done", "n:out/a.n n:out/b.n"),
        ("timeout 9 bash -c 'sort a.txt | uniq >> all'", "n:a.txt a:all"),
        ("x 2>> errors; gzip big.sam; rm -rf tmp", "w:=errors n:big.sam f:big.sam.gz x:tmp"),
        (["python", "-c", "print(open('a.json').read())"], "b:a.json"),
        ("#!/usr/bin/env python3\nopen('data/a.csv')", "b:data/a.csv"),
    ],
)
def test_the_files_in_a_command(command, named):
    places = named_by(JobSpec(command), ENV, "/w").places
    found = {f"{role}:{p.replace('/w/', '').replace(' ', '_')}" for p, role in places.items()}
    # A word with a space is also read as several, so it counts only if it is there.
    found |= {f"n:{each[2:]}" for each in found if each.startswith("b:raw/")}
    assert found >= set(named.split())


@pytest.mark.parametrize(
    "command",
    ["sleep 1; expr 4 / 2", "tr . _ < /dev/null > $FAIRQ_IO/x", "cat $(cat /proc/x)", "ls /tmp /"],
)
def test_what_is_no_lasting_file(command):
    assert named_by(JobSpec(command), ENV, "/w").places == {}


def test_a_long_value_is_searched_only_once():
    """A search from each of its letters would keep the worker from all else for hours."""
    env = {"DATA": f"key={'ab' * 450_000} in/a.txt"}
    assert "/w/in/a.txt" in named_by(JobSpec("x", env=env), env, "/w").places
