"""Plain HTTP beside the client: for what it does not send, and for waits that are not polls."""

import json
import os
import time
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager

import pytest
from hailtop import httpx
from hailtop.batch_client.client import BatchClient

TOKENS = json.loads(os.environ["TEST_TOKENS"])
IMAGE = "ubuntu:24.04"


def client_of(user, project="lab"):
    return BatchClient(project, _token=TOKENS[user])


def call(method, path, body=None, user="alice"):
    """The status, and the JSON or text. A path that starts with /api is taken as it is."""
    url = f"http://{os.environ['HAIL_DOMAIN']}{'' if path[:4] == '/api' else '/api/v1alpha'}{path}"
    headers = {"Authorization": f"Bearer {TOKENS.get(user, 'wrong')}"}
    data = None if body is None else json.dumps(body).encode()
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method))
    except urllib.error.HTTPError as error:
        response = error
    text = response.read().decode()
    return response.status, json.loads(
        text
    ) if "json" in response.headers.get_content_type() else text


def finish(batch):
    call("GET", f"/api/v1/batches/{batch.id}?wait=60", user="admin")
    status = batch.status()
    assert status["complete"], status
    return status


def run(batch):
    batch.submit(disable_progress_bar=True)
    return finish(batch)


def shell(parent, script, image=IMAGE, **options):
    return parent.create_job(image, ["/bin/sh", "-c", script], **options)


def until(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


@contextmanager
def refused(status, *fragments):
    with pytest.raises(httpx.ClientResponseError) as caught:
        yield
    assert caught.value.status == status, caught.value.body
    assert all(fragment in caught.value.body for fragment in fragments), caught.value.body


def raw_job(job_id, **more):
    return {
        "job_id": job_id,
        "process": {"type": "docker", "image": IMAGE, "command": ["true"]},
        **more,
    }


def raw_batch(n_jobs=0, **more):
    return {"billing_project": "lab", "token": uuid.uuid4().hex, "n_jobs": n_jobs, **more}
