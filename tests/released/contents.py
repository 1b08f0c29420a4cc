"""Some of everything that a server stores, and the check that a later one still has it."""

from ..support.mail import mail_server
from ..support.processes import Api
from ..support.waiting import until

FAR_OFF = "2999-01-01T00:00:00Z"


def fill(cluster):
    """Starts the server. Gives what the API says of all that is then stored."""
    with mail_server() as inbox:
        cluster.start_server(*inbox.flags).start_worker(name="w")
        alice = cluster.user("alice", weight=2)
        paths = _settings(cluster.admin, alice) + _gang(cluster, alice)
        ended, waiting = _ended(alice), _waiting(alice)
        held, follower = _held(alice, ended)
        paths += _policy(cluster)
        kept = {"waiting": waiting, "held": held, "follower": follower}
        kept |= {"array": _array(alice), "disabled": _disabled(cluster)}
        kept |= {"token": alice.token, "open_update": _open_update(alice)}
        batch = f"/batches/{ended}"
        until(lambda: b'"sent"' in alice.send("GET", f"{batch}/notifications").body)

    paths += [batch, f"{batch}/groups", f"{batch}/notifications", f"/requests?batch={ended}"]
    paths += [*(f"{batch}/jobs/{n}" for n in (1, 2, 4)), "/usage"]
    paths += [f"/batches/{number}" for number in (waiting, held, follower, kept["array"])]
    paths += [f"/report?month={alice.get('/report')['month']}"]
    raw = [f"{batch}/jobs/1/log?tail=2", f"{batch}/jobs/2/log", f"{batch}/files/d/f"]
    answers = {path: alice.get(path) for path in paths}
    for answer in answers.values():
        answer.pop("waiting", None)  # It is worked out, not stored.
    answers |= {path: alice.send("GET", path).body.decode() for path in raw}
    return kept | {"answers": answers}


def _settings(admin, alice):
    """Gives the paths that show them."""
    admin.call("PUT", "/projects/institute", {"max_running": 50})
    admin.call("PUT", "/projects/lab", {"members": ["alice"], "budget": 100, "parent": "institute"})
    pool = {"rates": {"core_hour": 1}, "users": ["alice"], "resources": {"licence": 1}}
    pool |= {"max_timeout": "2d"}
    admin.call("PUT", "/pools/later", pool)
    window = {"from": FAR_OFF, "until": FAR_OFF.replace("01T", "02T"), "reason": "a new roof"}
    admin.call("PUT", "/pools/annex", {"maintenance": [window]})
    admin.call("PUT", "/volumes/data", {"path": "/srv/data", "projects": ["lab"]})
    alice.call("PUT", "/secrets/WORD", {"value": "s\u00e9same"})
    alice.call("POST", "/users/alice/tokens", {"label": "laptop", "expires_in": "3650d"})
    schedule = {"cron": "0 2 * * *", "zone": "Europe/Berlin", "if_missed": "skip", "paused": True}
    alice.call("PUT", "/schedules/nightly", schedule | {"batch": {"jobs": [{"command": "true"}]}})
    return ["/projects", "/volumes", "/secrets", "/pools", "/schedules/nightly"]


def _gang(cluster, alice):
    """Gives the paths that show it."""
    cluster.start_worker(name="second")
    alice.wait(batch := alice.submit({"command": "echo $FAIRQ_NODE_RANK", "nodes": 2}))
    cluster.admin.call("DELETE", "/instances/second")
    return [f"/batches/{batch}/jobs/1"]


def _ended(alice):
    batch = alice.submit(
        {
            "command": "seq 3000; echo kept > f",
            "outputs": [{"from": "f", "to": "batch:d/f"}],
            "group": "a/b",
            "attributes": {"k": "\u00e9"},
        },
        {"command": "echo small; exit 3", "name": "fails", "count": 2},
        {"command": "true", "after": ["fails"]},
        name="ended",
        project="lab",
        notify=[{"to": "alice", "on": ["end"]}],
    )
    alice.wait(batch)
    return batch


def _waiting(alice):
    later = {"command": "echo $WORD", "secrets": ["WORD"], "pool": "later"}
    return alice.submit(later | {"count": 2, "name": "n"}, later | {"after": ["n"]})


def _held(alice, ended):
    """A batch that resumes another, is held and has been updated; and one that waits for it."""
    array = {"command": "true", "name": "first", "indices": "3,7", "max_running": 1}
    array |= {"pool": "later", "resources": {"licence": 1}, "memory": ["100M", "200M"]}
    each = {"command": "echo $FAIRQ_CPU", "count": 2, "after_each": ["first"]}
    held = alice.submit(array, each, held=True, resume=ended, project="lab")
    alice.call("PATCH", f"/batches/{held}", {"cpu": 2})
    return held, alice.submit({"command": "true"}, depends_on=[{"batch": held}], not_before=FAR_OFF)


def _policy(cluster):
    """Gives the paths that show it."""
    admin = cluster.admin
    debug = {"rank": 10, "max_timeout": "30m", "max_running": 2, "users": ["alice"]}
    admin.call("PUT", "/qos/debug", debug)
    lent = {"pool": "annex", "instances": ["theirs"], "projects": ["lab"], "lend": True}
    admin.call("PUT", "/reservations/lent", lent)
    cluster.start_worker(name="broken", pool="annex")
    admin.call("POST", "/instances/broken/drain", {"reason": "a fan"})
    return ["/qos", "/reservations/lent"]


def _array(alice):
    """As sbatch would send it: its tasks have ids, and its variables are sealed."""
    job = {"command": 'echo "$CARRIED"', "count": 2, "slurm": "array", "pool": "later"}
    return alice.submit(job | {"exported": {"CARRIED": "along"}}, qos="debug")


def _disabled(cluster):
    """Gives a token that must never work again."""
    token = cluster.user("bob").token
    cluster.admin.call("PUT", "/users/bob", {"disabled": True})
    return token


def _open_update(alice):
    """By Hail's protocol."""
    batches = "//api/v1alpha/batches"
    made = {"billing_project": "lab", "token": "t", "n_jobs": 1, "n_job_groups": 1}
    update = f"{batches}/{alice.call('POST', f'{batches}/create', made)['id']}"
    group = {"job_group_id": 1, "absolute_parent_id": 0}
    alice.send("POST", f"{update}/updates/1/job-groups/create", [group])
    process = {"type": "docker", "image": "any", "command": ["true"]}
    job = {"job_id": 1, "process": process, "in_update_job_group_id": 1}
    alice.send("POST", f"{update}/jobs/create", [job])
    return update


def assert_whole(cluster, kept):
    alice = Api(cluster.port, kept["token"])
    for path, then in kept["answers"].items():
        now = alice.send("GET", path).body.decode() if isinstance(then, str) else alice.get(path)
        assert _as_far_as(then, now) == then, path
    cluster.start_worker(name="w")
    cluster.start_worker(pool="later")
    assert alice.wait(kept["waiting"])["state"] == "Success"
    assert alice.log(kept["waiting"], 3) == b"***\n"
    checked = {"command": '[ "$WORD" = s\u00e9same ]', "secrets": ["WORD"]}
    assert alice.run(**checked)["state"] == "Success"
    alice.call("PATCH", f"{kept['open_update']}/close")
    assert alice.get(f"{kept['open_update']}/job-groups/1")["n_jobs"] == 1
    if "held" in kept:  # 0.1.0 had no holds.
        _assert_the_held_go_on(alice, kept["held"], kept["follower"])
    if "array" in kept:  # 0.2.0 had no policy.
        _assert_the_policy_holds(cluster, alice, kept)
    cluster.assert_consistent()


def _assert_the_held_go_on(alice, held, follower):
    assert alice.job(held)["waiting"]["reason"] == "held"
    alice.call("PATCH", f"/batches/{follower}", {"not_before": "2000-01-01T00:00:00Z"})
    assert alice.job(follower)["waiting"]["reason"] == "dependencies"
    alice.call("POST", f"/batches/{held}/release")
    assert alice.wait(follower)["state"] == "Success"
    assert (alice.counts(held), alice.log(held, 4)) == ({"Success": 4}, b"2\n")


def _assert_the_policy_holds(cluster, alice, kept):
    array = kept["array"]
    assert (alice.wait(array)["state"], alice.log(array, 2)) == ("Success", b"along\n")
    [task] = alice.get(f"/queue/tasks?id={array + 2}")["tasks"]
    assert (task["batch_id"], task["job_id"]) == (array, 2)
    too_long = {"jobs": [{"command": "true", "timeout": "1h"}], "qos": "debug"}
    assert b"30m" in alice.send("POST", "/batches", too_long).body
    assert Api(cluster.port, kept["disabled"]).send("GET", "/me").status == 401
    cluster.start_worker(name="broken", pool="annex")
    assert "a fan" in cluster.admin.instance("broken")["reason"]


def _as_far_as(then, now):
    """Without the fields that have been added since."""
    if isinstance(then, dict):
        return {name: _as_far_as(value, now[name]) for name, value in then.items()}
    if isinstance(then, list):
        return [_as_far_as(*pair) for pair in zip(then, now, strict=True)]
    return now
