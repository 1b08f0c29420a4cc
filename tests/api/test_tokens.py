"""Users' own tokens, and deadlines."""

import hashlib
from contextlib import suppress

from ..support.processes import FAIRQ, Api
from ..support.waiting import until


def test_a_token_expires_with_its_open_calls_and_makes_none_that_outlives_it(shared):
    ann, path = shared.user("ann"), "/users/ann/tokens"
    guest = Api(shared.port, ann.call("POST", path, {"expires_in": "1h"})["token"])
    assert guest.call("POST", path)["expires_at"] == guest.get("/me")["expires_at"]
    assert "must end by" in guest.send("POST", path, {"expires_in": "2h"}).json["detail"]

    batch = ann.submit({"command": "sleep 600"})
    brief = Api(shared.port, ann.call("POST", path, {"expires_in": 2, "label": "brief"})["token"])
    with brief.connect() as waiting:
        head = f"Host: x\r\nAuthorization: Bearer {brief.token}"
        waiting.sendall(f"GET /api/v1/batches/{batch}?wait=600 HTTP/1.1\r\n{head}\r\n\r\n".encode())
        with suppress(ConnectionResetError):
            assert b" 200 " not in waiting.recv(100)
    until(lambda: brief.send("GET", "/me").status == 401)
    assert [token["label"] for token in ann.get(path)["tokens"]] == [None] * 3
    ann.call("POST", f"/batches/{batch}/cancel")


def test_no_one_takes_anothers_token_and_no_job_makes_one(shared):
    ben, path = shared.user("ben"), "/users/ben/tokens"
    theirs = hashlib.sha256(shared.admin.token.encode()).hexdigest()
    assert ben.send("POST", path, {"digest": theirs}).status == 409
    assert ben.send("DELETE", f"{path}/{theirs[:12]}").status == 404
    job = ben.run(command=[FAIRQ, "token", "create"], api_access=True)
    assert b"a job's token cannot" in job["log"]


def test_a_request_past_its_deadline_is_not_applied(shared):
    body, admin = {"jobs": [{"command": "true"}], "name": "timed"}, shared.admin
    deadlines = ("2020-01-01T00:00:00Z", "soon", "2090-01-01T00:00:00Z")
    answers = [admin.send("POST", "/batches", body, {"Fairq-Deadline": each}) for each in deadlines]
    assert [answer.status for answer in answers] == [408, 422, 201]
    assert len(admin.get("/batches?name=timed")["batches"]) == 1
