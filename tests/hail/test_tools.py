"""ServiceBackend and hailctl."""

import json
import subprocess

import hailtop.batch as hb
from calls import call, finish, shell


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_scatter_gather_passes_files_and_cleans_up(tmp_path):
    (tmp_path / "words").write_text("a\nb\nc\n")
    output_of("fairq", "cp", "--project", "lab", tmp_path / "words", "shared:in/words")
    before = call("GET", "/api/v1/projects/lab/files/")[1]["files"]
    with hb.ServiceBackend() as backend:
        pipeline = hb.Batch("scatter", backend=backend)
        words = pipeline.read_input("gs:/in/words")
        parts = [pipeline.new_job(f"part {n}") for n in (1, 2, 3)]
        for n, job in enumerate(parts, start=1):
            job.command(f"sed -n {n}p {words} | tr a-z A-Z > {job.out}")
        gather = pipeline.new_job("gather")
        gather.command(f"cat {' '.join(job.out for job in parts)} > {gather.out}")
        pipeline.write_output(gather.out, str(tmp_path / "all"))
        pipeline.write_output(words, "gs:/in/copy")
        ran = pipeline.run(disable_progress_bar=True)
        assert ran.status()["state"] == "success", ran.debug_info()
        names = [job["name"] for job in ran.jobs()]
    assert (names[0], names[-1]) == ("write_external_inputs", "remove_tmpdir")
    assert (tmp_path / "all").read_text() == "A\nB\nC\n"
    assert call("GET", "/api/v1/projects/lab/files/in/copy")[1] == "a\nb\nc\n"
    assert call("GET", "/api/v1/projects/lab/files/")[1]["files"] == before


def test_a_shared_directory_serves_the_clients_own_uploads(tmp_path):
    (tmp_path / "in").write_text("local")
    with hb.ServiceBackend() as backend:
        backend.remote_tmpdir = str(tmp_path / "scratch")
        pipeline = hb.Batch(backend=backend)
        job = pipeline.new_job()
        job.command(f"# {'long ' * 3000}\ncat {pipeline.read_input(str(tmp_path / 'in'))}")
        ran = pipeline.run(disable_progress_bar=True)
        assert ran.get_job_log(1)["main"] == "local"
    assert list((tmp_path / "scratch").iterdir()) == []


def test_hailctl(client):
    def hailctl(*arguments):
        return output_of("hailctl", "batch", *arguments)

    batch = client.create_batch(attributes={"name": "by-hailctl"})
    shell(batch, "echo hello; sleep 600")
    batch.submit()
    assert json.loads(hailctl("get", batch.id, "-o", "json"))[0]["state"] == "running"
    assert json.loads(hailctl("list", "--limit", 1, "-o", "json"))[0]["id"] == batch.id
    assert "Running" in hailctl("jobs", batch.id, "--state", "live")
    assert "hello" in hailctl("log", batch.id, 1)
    assert "successfully" in hailctl("cancel", batch.id)
    assert json.loads(hailctl("wait", batch.id, "-o", "json")) == finish(batch)
    assert "lab" in hailctl("billing", "list")
    assert "by-hailctl" in output_of("fairq", "list")
