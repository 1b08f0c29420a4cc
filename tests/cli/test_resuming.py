"""A resume looks at files: as a user who is no admin, on a shared file system and without one."""

import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

from ..support.processes import Deployment
from ..support.programs import require
from ..support.waiting import until

pytestmark = pytest.mark.sqlite_only


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory() as name, Deployment(name) as made:
        Path(name).chmod(0o711)
        made.start_server()
        made.admin.call("PUT", "/pools/default", {"shared_filesystem": True})
        made.admin.call("PUT", "/pools/apart", {})
        made.start_worker()
        made.start_worker(pool="apart")
        made.ann, made.ben = made.user("ann"), made.user("ben")
        yield made


class Lab:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.api = cluster, folder, cluster.ann
        self.write({"s.csv": "sample,reads\nS1,a.fastq\nS2,b.fastq\n"})
        self.write({"a.fastq": "A\n", "b.fastq": "B\nB\n"})

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True, parents=True)
            (self.folder / name).write_text(text)

    def read(self, name):
        return (self.folder / name).read_text()

    def submit(self, *flags, code=0, **variables):
        """What it said, a line each."""
        env = self.cluster.client_env(self.api.token) | variables
        wait = () if "--dry-run" in flags else ("--wait",)
        done = self.cluster.cli("submit", *wait, *flags, cwd=self.folder, env=env)
        assert done.returncode == code, done.stderr
        if wait and done.stdout:
            self.batch = int(done.stdout.split()[0])
        return [line.removeprefix("fairq: ") for line in done.stderr.splitlines()]

    def run(self, *steps, **fields):
        """Without the command line, for speed. Gives why each job ran, by its name."""
        jobs = [{"name": f"j{n}", "cwd": str(self.folder)} | s for n, s in enumerate(steps)]
        self.batch = self.api.submit(*jobs, **fields)
        self.state = self.api.wait(self.batch)["state"]
        ran = self.api.get(f"/jobs?batch={self.batch}")["jobs"]
        return {job["name"]: job["attributes"].get("resumed_because") for job in ran}

    def resume(self, *steps, **fields):
        return self.run(*steps, resume=self.batch, **fields)


@pytest.fixture
def lab(cluster, tmp_path):
    return Lab(cluster, tmp_path)


PIPELINE = """name: counts
jobs:
  - {name: prepare, command: mkdir -p out}
  - {name: align, after: [prepare], command: "sh count.sh {reads} > out/{sample}.n"}
  - {name: report, after: [align], command: cat out/*.n > report}
"""


def test_a_corrected_input_an_edited_script_and_moved_outputs_are_all_seen(lab):
    lab.write({"p.yaml": PIPELINE, "count.sh": 'wc -l < "$1"'})
    submit = ("--sheet", "s.csv", "-f", "p.yaml", "--resume", "last")
    assert "no earlier batch of this name" in lab.submit(*submit)[0]
    assert "nothing is left to run" in lab.submit(*submit)[0]
    assert "needs --sheet" in lab.submit(*submit[2:], code=1)[0]
    lab.write({"b.fastq": "B\nB\nB\n"})
    reasons = ["align S2: b.fastq changed", "report: follows align S2"]
    assert lab.submit(*submit, "--dry-run")[:2] == lab.submit(*submit)[:2] == reasons
    assert lab.read("report") == "1\n3\n"
    lab.write({"count.sh": 'wc -c < "$1"'})
    assert lab.submit(*submit)[0] == "align S1: count.sh changed"
    assert lab.read("report") == "2\n6\n"
    (lab.folder / "out").rename(lab.folder / "kept")
    assert lab.submit(*submit)[0] == "prepare: out is gone"
    assert lab.submit(*submit, "--rerun", "align=S1")[0] == "align S1: you asked for it"
    assert "the steps are align, prepare, report" in lab.submit(*submit, "--rerun=aling", code=1)[0]

    lab.write({"s.csv": "sample,reads\nS2,b.fastq\n"})
    assert "set-aside: hides what is out of date: out/S1.n" in "\n".join(lab.submit(*submit))
    assert (lab.read("report"), lab.read(f"out/.S1.n.old-{lab.batch}")) == ("6\n", "2\n")


def test_a_row_that_fails_says_how_to_go_on_once_its_cell_is_mended(lab):
    said = lab.submit("--sheet", "s.csv", "--", "cat {reads}.gz", code=1)
    assert said[-2].endswith(f"submit again with --resume {lab.batch}"), said


def test_with_no_shared_folder_uploads_and_stored_outputs_are_compared(lab):
    lab.write({"parts/a": "1\n", "parts/b": "2\n", "parts/c": "3\n"})
    lab.write(
        {
            "p.yaml": """jobs:
  - name: count
    pool: apart
    command: cat in > n
    inputs: [{from: "batch:parts/{part}", to: in}]
    outputs: [{from: n, to: "batch:counts/{part}"}]
  - name: all
    pool: apart
    after: [count]
    command: cat counts/* > all; ls parts >> all
    inputs: [{from: "batch:counts", to: counts}, {from: "batch:parts", to: parts}]
    outputs: [{from: all, to: "batch:all"}]""",
            "s.csv": "part\na\nb\nc\n",
        }
    )
    submit = ("--sheet", "s.csv", "-f", "p.yaml", "--upload", "parts")

    def resume(*flags):
        return lab.submit(*submit, "--resume", lab.batch, *flags)

    lab.submit(*submit)
    assert "nothing is left" in resume("--dry-run")[0] and "nothing is left" in resume()[0]
    lab.write({"parts/b": "5\n", "s.csv": "part\na\nb\n"})
    (lab.folder / "parts/c").unlink()
    assert resume("--dry-run")[0] == resume()[0] == "count b: batch:parts/b changed"
    assert lab.api.send("GET", f"/batches/{lab.batch}/files/all").body == b"1\n5\na\nb\n"
    lab.api.call("DELETE", f"/batches/{lab.batch}/files/counts/a")
    assert resume("--rerun", "count=b")[:2] == [
        "count a: batch:counts/a is gone",
        "count b: you asked for it",
    ]


def test_a_setting_is_not_taken_for_a_variable_of_the_login(lab):
    submit = ("--name=w", "--export=WINDOW_SIZE", "--resume=last", "echo $WINDOW_SIZE > w")
    for size in ("100", "500"):
        lab.submit(*submit, WINDOW_SIZE=size)
    assert lab.read("w") == "500\n"


def test_a_large_file_is_known_by_times_that_no_one_can_set_back(lab):
    (big := lab.folder / "big").write_bytes(b"a" * 2**21)
    job = {"command": "cksum big > sum", "pool": "apart"}
    lab.run(job)
    assert lab.resume(job) == {}
    before = big.stat()
    with big.open("r+b") as file:
        file.write(b"b")
    os.utime(big, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert lab.resume(job) == {"j0": "big changed"}


def test_a_touch_or_a_change_by_a_later_step_is_no_change(lab):
    steps = [
        {"command": "mkdir -p tmp qc; cp a.fastq tmp/a.sam; cp b.fastq x.sam"},
        {"command": "sort tmp/a.sam > qc/a; gzip -f x.sam; ls qc > /dev/null", "after": ["j0"]},
        {"command": "rm -r tmp; echo edited >> b.fastq; cp qc/a qc/b", "after": ["j1"]},
    ]
    lab.run(*steps)
    (lab.folder / "a.fastq").touch()
    assert lab.state == "Success" and lab.resume(*steps) == lab.resume(*steps) == {}
    (lab.folder / "x.sam.gz").unlink()
    assert lab.resume(*steps).keys() == {"j0", "j1", "j2"} and lab.state == "Success"


def test_a_clean_up_does_not_make_other_rows_run_again(lab):
    rows = [{"command": f"cp {n}.fastq {n}.sam; wc -l {n}.sam > {n}.n"} for n in "ab"]
    steps = [*rows, {"command": "rm *.sam", "after": ["j0", "j1"]}]
    lab.run(*steps)
    for text in ("C\n", "D\n"):
        lab.write({"b.fastq": text})
        assert lab.resume(*steps) == {"j1": "b.fastq changed", "j2": "follows j1"}
    reader = {"name": "new", "command": "cat a.sam", "after": ["j0"]}
    assert lab.resume(*rows, reader)["j0"] == "a.sam is needed as this job leaves it"


def test_rows_that_share_a_folder_are_not_redone_for_each_other(lab):
    lab.write({"qc.sh": 'grep . "$1" > "$2/$1.html" && touch "$2/$1.zip"', "b.fastq": ""})
    (lab.folder / "qc").mkdir()
    steps = [{"command": f"sh qc.sh {n}.fastq qc", "cpu": 8} for n in "ab"]
    lab.run(*steps)
    lab.write({"b.fastq": "B\n"})
    assert lab.resume(*steps) == {"j1": "has not succeeded"}
    assert lab.resume(*steps) == {}
    (lab.folder / "qc/a.fastq.zip").unlink()
    assert lab.resume(*steps)["j0"] == "qc changed"


def test_a_file_that_a_parent_made_without_naming_it_is_made_again(lab):
    lab.write({"index.sh": 'cp "$1" "$1.idx"'})
    steps = [{"command": "sh index.sh a.fastq"}, {"command": "cat a.fastq.idx", "after": ["j0"]}]
    lab.run(*steps)
    (lab.folder / "a.fastq.idx").unlink()
    assert lab.resume(*steps)["j0"] == "a.fastq.idx is gone" and lab.state == "Success"


def test_an_edit_while_a_job_runs_is_not_taken_for_its_own(lab):
    wait = "touch began; until test -e go; do sleep 0.02; done"
    lab.write({"wait.sh": wait, "ref": "1"})
    steps = [{"command": c, "cpu": 8} for c in ("cat ref", "cat ref; sh wait.sh")]
    jobs = [{"name": f"j{n}", "cwd": str(lab.folder)} | step for n, step in enumerate(steps)]
    lab.batch = lab.api.submit(*jobs)
    until((lab.folder / "began").exists)
    lab.write({"ref": "2", "go": ""})
    lab.api.wait(lab.batch)
    assert lab.resume(*steps) == {"j0": "ref changed", "j1": "ref changed while it ran"}


def test_where_it_cannot_tell_it_runs_the_job(lab, cluster):
    (lab.folder / "many").mkdir()
    for number in range(10_001):
        (lab.folder / f"many/{number}").touch()
    steps = [{"command": "ls many"}, {"command": "true"}]
    lab.run(*steps)
    assert lab.resume(*steps) == {"j0": "many cannot be compared: it has over 10,000 entries"}
    lab.run(*steps)
    with sqlite3.connect(cluster.directory / "state/fairq/fairq.db") as database:
        database.execute("UPDATE batches SET records_files = 0 WHERE id = ?", (lab.batch,))
    old = lab.batch
    assert lab.resume(*steps)["j1"] == f"batch {old} has no record of its files"


def test_a_job_may_name_thousands_of_files(lab):
    names = [f"part-{number:030}.txt" for number in range(3_000)]
    lab.write(dict.fromkeys(names, "x"))
    job = {"command": f"cat {' '.join(names)} > all"}
    lab.run(job)
    assert lab.resume(job) == {}
    lab.write({names[-1]: "y"})
    assert lab.resume(job) == {"j0": f"{names[-1]} changed"}


def test_a_pool_with_no_worker_has_the_client_look(lab, cluster):
    cluster.admin.call("PUT", "/pools/idle", {"shared_filesystem": True})
    worker = cluster.start_worker(pool="idle")
    submit = ("--pool=idle", "--name=idle", "--sheet=s.csv", "cp {reads} {sample}.out")
    lab.submit(*submit)
    worker.terminate()
    until(lambda: not cluster.admin.instance(worker.name).get("connected"))
    lab.write({"b.fastq": "C\n"})
    said = lab.submit("--resume=last", "--dry-run", *submit)
    assert said[0] == "idle S2: b.fastq changed" and "left out 1 job" in said[1]


@pytest.mark.parametrize("kind", ["unix_user", "volume"])
def test_files_are_looked_at_as_the_job_sees_them(lab, cluster, kind):
    require("bwrap", root=True)
    (data := cluster.directory / kind).mkdir()
    data.chmod(0o777)
    (data / "in").write_text("1")
    (data / "secret").touch(0o600)
    (data / "closed").mkdir(0o700)
    (data / "closed/x").write_text("1")
    lab.api = cluster.user(kind, unix_user="nobody")
    volume = {"path": str(data), "mount": "/data", "read_only": False, "users": [kind]}
    cluster.admin.call("PUT", f"/volumes/{kind}", volume)
    where = {"volumes": [kind], "cwd": "/data"} if kind == "volume" else {"cwd": str(data)}
    job = {"command": "cat in > out; cat closed/x || true", "pool": "apart"} | where
    lab.run(job)
    (data / "closed/x").write_text("2")
    assert lab.state == "Success" and lab.resume(job) == {}
    (data / "in").write_text("2")
    assert lab.resume(job) == {"j0": "in changed"} and (data / "out").read_text() == "2"


def test_a_colleague_resumes_or_retries_a_batch_as_their_own(lab, cluster):
    cluster.admin.call("PUT", "/projects/lab", {"members": ["ann", "ben"]})
    steps = [{"command": "cat a.fastq"}, {"command": "cat c.fastq"}]
    lab.run(*steps, project="lab")
    lab.write({"c.fastq": "C\n"})
    retried = cluster.ben.call("POST", f"/batches/{lab.batch}/retry")
    assert (retried["user"], retried["project"], retried["n_jobs"]) == ("ben", "lab", 1)
    old, lab.api = lab.batch, cluster.ben
    assert lab.resume(*steps) == {"j1": "has not succeeded"}
    assert cluster.ben.get(f"/batches/{lab.batch}")["user"] == "ben"
    stranger = cluster.user("cem").send("POST", "/batches", {"resume": old})
    assert stranger.status == 404


def merging(name, text, **fields):
    command = f"mkdir o; echo {text} > o/same; echo a > o/readme; echo > o/{name}"
    outputs = [{"from": "o/", "to": "batch:all"}]
    return {"name": name, "command": command, "cwd": None, "outputs": outputs, "cpu": 8} | fields


def test_a_merge_that_would_overwrite_another_jobs_file_is_an_error(lab):
    steps = [merging("a", 1), merging("b", 2)]
    lab.run(*steps)
    for batch in (lab.batch, lab.api.call("POST", f"/batches/{lab.batch}/retry")["id"]):
        lab.api.wait(batch)
        [failed] = lab.api.get(f"/jobs?batch={batch}&state=Error")["jobs"]
        assert "batch:all/same: " in failed["error"] and "(a) has written" in failed["error"]
        assert lab.api.send("GET", f"/batches/{batch}/files/all/same").body == b"1\n"
    assert lab.resume(*steps) == {"b": "has not succeeded"} and lab.state == "Failed"
    lab.resume(merging("b", 2))
    assert lab.state == "Success"
    between = {"command": "true", "after": ["a"]}
    lab.run(merging("a", 1), between, merging("c", 3, after=["j1"]))
    assert lab.api.send("GET", f"/batches/{lab.batch}/files/all/same").body == b"3\n"


@pytest.mark.parametrize("code", [0, 3])
def test_what_a_job_makes_in_its_workdir_is_kept(lab, cluster, code):
    command = f"mkdir ck; echo w > ck/model.pt; echo C >> b.fastq; ln -s /usr u; exit {code}"
    there = {"cwd": lab.folder, "env": cluster.client_env(lab.api.token)}
    done = cluster.cli("run", "--workdir", ".", "--", command, **there)
    fetch = done.stderr.rpartition("batch:created: fairq ")[2].split()
    assert done.returncode == code and cluster.cli(*fetch, **there).returncode == 0
    [kept] = (lab.folder / "created").iterdir()
    files = {str(p.relative_to(kept)): p.read_text() for p in kept.rglob("*") if not p.is_dir()}
    assert files == {"ck/model.pt": "w\n", "b.fastq": "B\nB\nC\n"}
    done = cluster.cli("run", "--workdir=.", "--output=x=batch:x", "touch x y", **there)
    assert "kept" not in done.stderr


def test_a_secret_is_not_stored_as_the_name_of_a_file(lab):
    lab.api.call("PUT", "/secrets/KEY", {"value": "k3y/v4lue.x"})
    lab.run({"command": 'ls a.fastq "$KEY" || true', "secrets": ["KEY"]})
    places = lab.api.get(f"/batches/{lab.batch}/places")["places"]
    assert [place for place, _ in places] == [str(lab.folder / "a.fastq")]


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("for s in a b; do wc -l $s.fastq; done > all", "b.fastq"),
        ('for s in a b; do f=$s.fastq; sort "$f"; done > all', "b.fastq"),
        ("bash -c 'r=a.fastq; sort ${r/a/b}' > all", "b.fastq"),
        ("python3 -m run > all", "run.py"),
        ("sh tool.sh -x idx > all", "idx.1.bt2"),
        ("sh tool.sh in/A > all", "in/A_R1.fq"),
        ("sh tool.sh ref.fa > all", "ref.fa.fai"),
    ],
)
def test_files_are_found_by_way_of_loops_modules_prefixes_and_indexes(lab, command, file):
    lab.write({file: "", "tool.sh": "", "ref.fa": ""})
    lab.run({"command": command})
    assert lab.resume({"command": command}) == {}
    lab.write({file: "# new"})
    assert lab.resume({"command": command}) == {"j0": f"{file} changed"}


def test_the_outputs_of_a_prefix_are_made_again_when_they_are_gone(lab):
    lab.write({"tool.sh": "echo x > $1.txt", "out/other": ""})
    lab.run(step := {"command": "sh tool.sh out/A"})
    assert lab.resume(step) == {}
    (lab.folder / "out/A.txt").unlink()
    assert lab.resume(step) == {"j0": "out/A.txt is gone"}


@pytest.mark.parametrize(
    ("command", "runs_again"),
    [
        ('f=$(sed -n "$((FAIRQ_RANK+1))p" list); cat "$f" > o', True),
        ("while read f; do cat $f; done < list > o", True),
        ("cat $(cat list) > o", True),
        ("xargs cat < list > o", True),
        ("head -n $(wc -l < list) a.fastq > o; echo $(cat list) >> o", False),
        ("sort --parallel $(nproc) a.fastq > o", False),
    ],
)
def test_a_job_that_reads_the_names_of_its_files_always_runs(lab, command, runs_again):
    lab.write({"list": "a.fastq\n"})
    lab.run({"command": command})
    expected = {"j0": "its files are known only as it runs"} if runs_again else {}
    assert (lab.state, lab.resume({"command": command})) == ("Success", expected)


@pytest.mark.parametrize("tool", ["cat", "sort"])
def test_an_input_that_is_corrected_while_its_job_runs_is_read_again(lab, tool):
    # The script stands in for the person who edits the file.
    lab.write({"meanwhile.sh": "[ $1 = S1 ] && mkdir once && echo Z > a.fastq; true"})
    flags = (
        "--sheet",
        "s.csv",
        "--",
        f"{tool} {{reads}} > {{sample}}.o; sh meanwhile.sh {{sample}}",
    )
    lab.submit(*flags)
    assert lab.read("S1.o") == "A\n"
    lab.submit("--resume", str(lab.batch), *flags)
    assert lab.read("S1.o") == "Z\n"


@pytest.mark.parametrize(
    ("step", "gather"),
    [
        ("sh tool.sh {reads} -o out", "cat out/*.qc"),
        ("sh tool.sh {reads} -o out", "grep -rh . out"),
        ("cp {reads} out/{sample}.qc", "grep -rh . out"),
    ],
)
def test_a_removed_row_leaves_a_folder_that_is_gathered(lab, step, gather):
    pipeline = f"""jobs:
  - {{name: qc, command: "{step}"}}
  - {{name: report, after: [qc], command: "{gather} > report"}}
"""
    lab.write({"p.yaml": pipeline, "tool.sh": "cp $1 $3/$1.qc", "out/.keep": ""})
    lab.submit("-f", "p.yaml", "--sheet", "s.csv")
    lab.write({"s.csv": "sample,reads\nS2,b.fastq\n"})
    lab.submit("-f", "p.yaml", "--sheet", "s.csv", "--resume", str(lab.batch))
    assert lab.read("report") == "B\nB\n"
    assert "A\n" in [path.read_text() for path in lab.folder.rglob("*.qc*")]


def test_lines_that_tee_added_are_not_there_twice(lab):
    flags = ("--sheet", "s.csv", "--", "cat {reads} | tee -a all.txt")
    lab.submit(*flags)
    lab.write({"a.fastq": "Z\n"})
    lab.submit("--resume", str(lab.batch), *flags)
    assert sorted(lab.read("all.txt").split()) == ["B", "B", "Z"]


def test_background_work_that_fails_soon_fails_its_job_unless_the_script_ends_it(lab):
    outliving = "(while [ -d /proc/$$ ]; do :; done; exit 3) &"
    lab.run({"command": outliving})
    assert lab.state == "Failed"
    lab.run({"command": f"{outliving} kill -0 $!"})
    assert lab.state == "Success"


@pytest.mark.parametrize(
    ("sheet", "flags", "said"),
    [
        ("A,x\nA,x", ["--per", "sample", "--", "cat {v...} > {sample}"], "would count twice"),
        ("A,x\nA,y", ["--", "sort -o {sample}.s {v}"], "would write A.s"),
        ("A,x\nA,y", ["--", "cat {v} | tee {sample}.s"], "would write A.s"),
        ("A,x\n,y", ["--", "cat {v} > {sample}.s"], "sample is empty in line 3. Fill"),
        ("A,x; touch M", ["--", "echo echo {v} > {sample}.sh; sh {sample}.sh"], "as code"),
        ("A,x; touch M", ["--", "echo echo {v} > j.sh; chmod +x j.sh; ./j.sh"], "as code"),
        ("A,touch M", ["--", "echo {v} | sh"], "as code"),
        ("A,exit()", ["--", "python3", "-c", "{v}"], "as code"),
        ("A,x/w M", ["--", "sed s/x/{v} f"], "as code"),
    ],
)
def test_rows_that_would_lose_data_or_run_a_cell_are_refused(lab, sheet, flags, said):
    lab.write({"s.csv": f"sample,v\n{sheet}\n"})
    assert said in " ".join(lab.submit("--sheet", "s.csv", *flags, code=1))


def test_comments_in_a_mapping_file_of_qiime_1_are_no_rows(lab):
    lab.write({"m.txt": "#SampleID\tv\n#a comment\nA\tx\n"})
    lab.submit("--sheet", "m.txt", "--", "echo {v} >> {SampleID}")
    assert lab.read("A") == "x\n"
