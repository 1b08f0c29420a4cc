"""Jobs: what they see, how they end, and what is shown of them."""

import os

import pytest
from calls import IMAGE, call, finish, raw_batch, raw_job, refused, run, shell, until
from hailtop.batch_client.client import Job

COUNTS = "state complete n_jobs n_completed n_succeeded n_failed n_cancelled"
COMMON = {*COUNTS.split(), "time_created", "time_completed", "cost", "cost_breakdown", "duration"}
OF_BATCH = "id user billing_project token closed time_closed duration_ms msec_mcpu attributes"


def test_a_job_and_its_batch_field_for_field(client):
    batch = client.create_batch(attributes={"name": "first", "\u00e9": "a b"})
    script = "echo $HAIL_BATCH_ID $HAIL_JOB_ID $HAIL_JOB_GROUP_ID $HAIL_ATTEMPT_ID $HAIL_REGION $X"
    script += " $HAIL_BATCH_WORKER_IP:$HAIL_BATCH_WORKER_PORT >&2; touch /io/x"
    env = {"X": "y", "HAIL_JOB_ID": "mine"}
    job = shell(batch, script, env=env, port=5000, attributes={"name": "j"}, user_code="code")
    status = run(batch)
    assert status.keys() == COMMON | {*OF_BATCH.split()}
    assert [status[name] for name in COUNTS.split()] == ["success", True, 1, 1, 1, 0, 0]
    assert status["cost"] == pytest.approx(status["msec_mcpu"] / 1e6) != 0
    assert status["cost_breakdown"] == [{"resource": "compute/default", "cost": status["cost"]}]
    assert job.log() == {"main": f"{batch.id} 1 0 1 local y 127.0.0.1:5000\n"}

    shown = job.wait()
    assert [shown[n] for n in ("name", "state", "exit_code", "inst_coll")] == [
        "j",
        "Success",
        0,
        "standard",
    ]
    assert shown.keys() - next(iter(batch.jobs())).keys() == {
        "status",
        "spec",
        "inst_coll",
        "attributes",
    }
    assert (shown["spec"]["user_code"], shown["spec"]["process"]["image"]) == ("code", IMAGE)
    assert shown["spec"]["resources"]["memory_bytes"] == 3840 * 2**20
    assert (Job.exit_code(shown), shown["status"]["worker"]) == (0, "near")
    assert Job.total_duration_msecs(shown) == shown["duration"]
    [attempt] = job.attempts()
    assert (attempt["reason"], attempt["duration_ms"]) == ("completed", shown["duration"])
    usage = job.resource_usage()["main"]
    assert len(usage["data"][0]) == len(usage["columns"]) == 7
    assert call("GET", f"/api/v1/batches/{batch.id}")[1]["name"] == "first"


def test_how_jobs_end(batch):
    registry = os.environ["TEST_REGISTRY"]
    failed = shell(batch, "exit 7")
    jobs = {
        "failed": failed,
        "child": shell(batch, "true", parents=[failed]),
        "cleanup": shell(batch, "true", parents=[failed], always_run=True),
        "unknown": batch.create_job(IMAGE, ["sleep 5"]),
        "slow": shell(batch, "sleep 60", timeout=0.2),
        "greedy": shell(
            batch, "head -c 200M /dev/zero | tail; sleep 60", resources={"memory": "30M"}
        ),
        "ghost": shell(batch, "true", f"{registry}/ghost"),
        "away": shell(batch, "true", "127.0.0.1:1/any"),
        "real": shell(batch, "cat marker", f"{registry}/tools:1"),
    }
    status = run(batch)
    assert [status[name] for name in COUNTS.split()] == ["failure", True, 9, 9, 2, 6, 1]
    shown = {name: job.status() for name, job in jobs.items()}
    steps = {n: s["status"] and s["status"]["container_statuses"]["main"] for n, s in shown.items()}
    assert {
        name: (s["state"], s["exit_code"], steps[name] and steps[name].get("short_error"))
        for name, s in shown.items()
    } == {
        "failed": ("Failed", 7, None),
        "child": ("Cancelled", None, None),
        "cleanup": ("Success", 0, None),
        "unknown": ("Failed", 127, None),
        "slow": ("Error", None, "timed out"),
        "greedy": ("Failed", 137, "out of memory"),
        "ghost": ("Error", None, "image not found"),
        "away": ("Error", None, "image cannot be pulled"),
        "real": ("Success", 0, None),
    }
    assert all(Job.exit_code(s) == s["exit_code"] for s in shown.values())
    assert "ContainerTimeoutError" in Job._get_error(shown["slow"], "main")
    assert Job._get_out_of_memory(shown["greedy"], "main") is True
    assert jobs["real"].log() == {"main": "from-the-registry"}
    assert (jobs["child"].log(), jobs["child"].attempts()) == ({"main": None}, None)
    assert jobs["child"].resource_usage() == {}


def test_steps_and_their_files(batch):
    first = shell(batch, "mkdir /io/d; echo 1 > /io/d/a", output_files=[("/io/d/", "gs:/steps/d")])
    second = shell(
        batch, "cat /io/x/y/a", parents=[first], input_files=[("gs:/steps/d", "/io/x/y")]
    )
    lacking = shell(
        batch, "echo ran", input_files=[("gs:/none", "/io/a")], output_files=[("/io/a", "gs:/a")]
    )
    unwritten = shell(batch, "true", output_files=[("/io/none", "gs:/none")])
    for name, always in (("kept", True), ("dropped", False)):
        out = [("/io/f", f"gs:/steps/{name}")]
        shell(batch, "touch /io/f; exit 3", output_files=out, always_copy_output=always)
    run(batch)
    assert second.log() == {"input": "shared:steps/d: 1 files, 2B\n", "main": "1\n"}
    assert second.status()["spec"]["input_files"] == [{"from": "gs:/steps/d", "to": "/io/x/y"}]
    assert Job._get_exit_codes(lacking.status()) == {"input": 1, "main": None, "output": None}
    assert (lacking.status()["state"], lacking.log()["main"]) == ("Failed", "")
    assert b"none: there is no such file" in lacking.container_log("input")
    assert Job._get_exit_codes(unwritten.status()) == {"main": 0, "output": 1}
    with refused(400):
        first.container_log("input")
    listed = call("GET", "/api/v1/projects/lab/files/steps/", user="bob")[1]["files"]
    assert [file["name"] for file in listed] == ["d", "kept"]
    assert call("GET", "/api/v1/projects/default/files/steps/")[0] == 404
    assert call("GET", "/api/v1/projects/lab/files/steps/", user="eve")[0] == 404


def test_logs_while_running_and_cancelling(batch):
    running = shell(batch, r"printf '\377'; sleep 600")
    waiting = shell(batch, "true", parents=[running])
    cleanup = shell(batch, "true", parents=[running], always_run=True)
    batch.submit()
    assert (
        until(lambda: running.container_log("main"))
        == running.container_log("main", "1")
        == b"\xff"
    )
    with refused(400, "UTF-8"):
        running.log()
    assert running.status()["status"]["container_statuses"]["main"]["state"] == "running"
    assert (waiting.status()["state"], waiting.status()["status"]) == ("Pending", None)
    batch.cancel()
    assert batch.status()["state"] == finish(batch)["state"] == "cancelled"
    assert [j.status()["state"] for j in (running, waiting, cleanup)] == ["Cancelled"] * 2 + [
        "Success"
    ]
    assert running.attempts()[0]["reason"] == "cancelled"
    assert call("GET", f"/batches/{batch.id}/jobs/1/jvm_profile")[0] == 404
    batch.delete()
    with refused(404):
        batch.status()


def test_pools_and_regions(client, batch):
    assert (client.supported_regions(), client.default_region()) == (["local", "far"], "local")
    assert call("GET", "/cloud", user=None) == (200, "gcp")
    far = shell(
        batch, "echo $HAIL_REGION", resources={"memory": "highmem"}, regions=["far", "local"]
    )
    asked = [
        {"cpu": "250m", "memory": "lowmem"},
        {"preemptible": False},
        {"machine_type": "n1-standard-2"},
    ]
    others = [shell(batch, "true", resources=resources, regions=["local"]) for resources in asked]
    assert run(batch)["state"] == "success"
    assert (far.log()["main"], far.status()["status"]["region"]) == ("far\n", "far")
    assert [job.status()["inst_coll"] for job in others] == [
        "highcpu",
        "standard-np",
        "job-private",
    ]
    stuck = shell(batch, "true", regions=["far"])
    batch.submit()
    assert stuck.status()["state"] == "Ready"
    batch.cancel()


@pytest.mark.parametrize(
    ("options", "fragments"),
    [
        ({"resources": {"memory": "2500Gi"}}, ("resource requests", "unsatisfiable")),
        ({"resources": {"storage": "10000000Gi"}}, ("resource requests", "unsatisfiable")),
        ({"resources": {"cpu": "0"}}, ("bad resource request for job", "min of 0.25; found 0")),
        ({"resources": {"cpu": "3"}}, ("cpu must be a power of two",)),
        ({"resources": {"cpu": 1}}, ("resources.cpu",)),
        (
            {"resources": {"memory": "foo"}},
            (".resources.memory must match regex:", "must be one of:"),
        ),
        ({"resources": {"machine_type": "n1-standard-1", "cpu": "1"}}, ("machine_type",)),
        ({"attributes": {"a": 1}}, ("[a] is not <class 'str'>",)),
        ({"network": "private"}, ("unauthorized network private",)),
        ({"unconfined": True}, ("unconfined",)),
        ({"secrets": [{"name": "x"}]}, ("Kubernetes secrets are not supported",)),
        ({"cloudfuse": [("b", "/m", True)]}, ("cloudfuse",)),
        ({"regions": ["mars"]}, ("invalid regions",)),
        ({"env": {"A": "\0"}}, ("NUL",)),
        ({"input_files": [("gs:/../x", "/io/x")]}, ("..",)),
        ({"output_files": [("/tmp/x", "gs:/x")]}, ("/io",)),
    ],
)
def test_refusals(client, batch, options, fragments):
    before = [b.id for b in client.list_batches(limit=1)]
    shell(batch, "true", **options)
    with refused(400, *fragments):
        batch.submit()
    assert [b.id for b in client.list_batches(limit=1)] == before


def test_refusals_that_the_client_cannot_provoke(batch):
    batch._async_batch.create_jvm_job({"type": "jar_url", "value": "x"}, ["y"])
    with refused(400, "JVM"):
        batch.submit()
    docker = raw_job(1)["process"] | {"mount_docker_socket": True}
    for job, fragment in (
        (raw_job(1, process=docker), "no longer supported but was set to True in request. Please"),
        (raw_job(1, surprise=1), "surprise"),
        (raw_job(2), "out of range"),
        (raw_job(1, absolute_parent_ids=[1], parent_ids=[1]), "duplicated parents"),
        (raw_job(1, absolute_parent_ids=[9]), "does not exist"),
        (raw_job(1, in_update_parent_ids=[1]), "cycle"),
        (raw_job(1, regions=[]), "empty"),
    ):
        status, text = call("POST", "/batches/create-fast", {"batch": raw_batch(1), "bunch": [job]})
        assert (status, fragment in text) == (400, True), text
    for field in (
        {"token": None},
        {"x": 1},
        {"attributes": {"k": None}},
        {"cancel_after_n_failures": 0},
    ):
        assert call("POST", "/batches/create", raw_batch(billing_project="none", **field))[0] == 400
