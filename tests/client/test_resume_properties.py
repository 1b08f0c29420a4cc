"""Random pipelines on real files: a resume gives what a fresh run would, and redoes no more."""

import os
import random
import shutil
from pathlib import Path

import pytest

import fairq

from ..support.processes import ADMIN_TOKEN

pytestmark = pytest.mark.sqlite_only

# Each reads IN and writes OUT, and names them in another way.
FILTERS = [
    {"command": "rev < IN > OUT"},
    {"command": "cat IN ref.txt | sort > OUT"},
    {"command": ["sort", "-r", "IN", "-o", "OUT"]},
    {"command": "dd status=none if=IN of=OUT"},
    {"command": "./tool.sh IN OUT"},
    {"command": 'f=IN; sort --output=OUT "$f" refs/*'},
    {"command": 'cat "$SOURCE" > OUT', "env": {"SOURCE": "IN"}},
    {"command": ["cat", "-", "ref.txt"], "stdin_file": "IN", "stdout": "OUT"},
    {"command": "grep -rh '' refs | sort | cat - IN > OUT"},
    {"command": "cp IN OUT.tmp && mv OUT.tmp OUT"},
]
GATHERS = [
    "cat out/*.LAST > report",
    "cat out/{sample...}.LAST > report",
    "cd out && for f in *.LAST; do cat $f; done > ../report",
]


def put(value, **words):
    if isinstance(value, dict):
        return {name: put(item, **words) for name, item in value.items()}
    if isinstance(value, list):
        return [put(item, **words) for item in value]
    for word, text in words.items():
        value = value.replace(word, text)
    return value


def random_steps(rng):
    steps = [{"name": "prepare", "command": "mkdir -p out"}]
    source, parent = "{reads}", {"after": ["prepare"]}
    if rng.random() < 0.4:
        gather = {"name": "lanes", "per": "sample", "command": "cat {reads...} > out/{sample}.all"}
        steps.append(gather | parent)
        source, parent = "out/{sample}.all", {"after_each": ["lanes"]}
    for number in range(rng.randint(1, 3)):
        name, target = f"s{number}", f"out/{{sample}}.s{number}"
        step = put(rng.choice(FILTERS), IN=source, OUT=target) | parent | {"name": name}
        if source.startswith("out/") and isinstance(step["command"], str) and rng.random() < 0.3:
            step["command"] += f" && rm {source}"
        steps.append(step)
        source, parent = target, {"after_each": [name]}
        if rng.random() < 0.25:
            steps.append({"name": f"fix{number}", "command": f"sed -i 's/^/+/' {source}"} | parent)
            parent = {"after_each": [f"fix{number}"]}
    last = parent["after_each"]
    gather = put(rng.choice(GATHERS), LAST=source.rpartition(".")[2])
    steps.append({"name": "report", "after": last, "command": gather})
    if rng.random() < 0.3:
        steps.append({"name": "tally", "command": f"cat {source} >> tally", "after_each": last})
        steps.append({"name": "sum", "command": "sort tally > sum", "after": ["tally"]})
    if rng.random() < 0.3 and not source.endswith("s0"):
        steps.append({"name": "clean", "command": "rm -f out/*.s0", "after": ["report"]})
    return steps


class Study:
    def __init__(self, folder, rng, client):
        self.folder, self.rng, self.client = folder, rng, client
        self.steps, self.rows, self.n_files = random_steps(rng), [], 0
        self.has_lanes = any(step["name"] == "lanes" for step in self.steps)
        for name in ("raw", "refs"):
            (folder / name).mkdir(parents=True)
        for name in ("ref.txt", "refs/a"):
            self.rewrite(folder / name)
        (folder / "tool.sh").write_text('#!/bin/sh\ntac "$1" > "$2"\n')
        (folder / "tool.sh").chmod(0o755)
        for _ in range(3):
            self.add_row()

    def rewrite(self, path):
        """To the same size, and sometimes with the same time."""
        before = path.stat() if path.exists() else None
        path.write_text(f"{self.rng.randrange(10**8):08}\n")
        if before and self.rng.random() < 0.5:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def add_row(self):
        self.n_files += 1
        sample = self.rng.choice("abc") if self.has_lanes else f"x{self.n_files}"
        self.rewrite(self.folder / (reads := f"raw/{self.n_files}.fq"))
        self.rows.insert(self.rng.randint(0, len(self.rows)), f"{sample},{reads}")

    def disturb(self):
        """Gives what it did."""
        rng, folder = self.rng, self.folder
        results = sorted(results_in(folder))
        inputs = ["ref.txt", "refs/a", *(row.partition(",")[2] for row in self.rows)]
        what = rng.choice(["input", "edit", "delete", "touch", "add", "drop", "script", "ref"])
        path = folder / rng.choice(inputs if what == "input" else results)
        if what in ("input", "edit"):
            self.rewrite(path)
        elif what == "delete":
            path.unlink()
        elif what == "touch":
            (folder / rng.choice(inputs + results)).touch()
        elif what == "add":
            self.add_row()
        elif what == "drop" and self.rows[1:]:
            del self.rows[rng.randrange(len(self.rows))]
        elif what == "script":
            with (folder / "tool.sh").open("a") as script:
                script.write(f'echo {rng.random()} >> "$2"\n')
        elif what == "ref":
            self.rewrite(folder / f"refs/{rng.choice('bc')}")
        return what, path.name

    def run(self, folder, **fields):
        (folder / "samples.csv").write_text("\n".join(["sample,reads", *self.rows]))
        steps = [step | {"cwd": str(folder)} for step in self.steps]
        batch = self.client.submit(steps, sheet=folder / "samples.csv", **fields)
        batch = self.client.wait(batch, timeout=60)
        jobs = [(j.name, j.attributes, j.state, j.error) for j in self.client.jobs(batch)]
        assert batch.state == "Success", jobs
        return batch, jobs

    def fresh_results(self, folder):
        shutil.copytree(self.folder, folder, ignore=shutil.ignore_patterns("out", "tally"))
        self.run(folder)
        return results_in(folder)


def results_in(folder):
    found = [*(folder / "out").glob("[!.]*"), *map(folder.joinpath, ("report", "tally", "sum"))]
    return {
        str(path.relative_to(folder)): sorted(path.read_text().splitlines())
        for path in found
        if path.exists()
    }


MANY = [pytest.param(seed, marks=pytest.mark.thorough) for seed in range(12, 300)]


@pytest.mark.parametrize("seed", [*range(12), *MANY])
def test_a_resume_equals_a_fresh_run_and_with_no_change_runs_nothing(shared, tmp_path, seed):
    study = Study(tmp_path / "study", random.Random(seed), fairq.Client(shared.url, ADMIN_TOKEN))
    batch, _ = study.run(study.folder)
    for number in range(4):
        batch, jobs = study.run(study.folder, resume=batch.id)
        assert not jobs, str((jobs, study.steps))
        done = [study.disturb() for _ in range(study.rng.randint(1, 2))]
        batch, jobs = study.run(study.folder, resume=batch.id)
        fresh, resumed = study.fresh_results(Path(tmp_path, str(number))), results_in(study.folder)
        # A row that was dropped leaves the files that nothing gathers.
        assert {name: resumed.get(name) for name in fresh} == fresh, (study.steps, done, jobs)
