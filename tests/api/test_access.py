"""Every route, with every kind of caller. A route that is not in the table fails the test."""

import re
from collections import defaultdict

from fairq.server.app import HAIL_ROUTES, ROUTES

from ..support.waiting import until

LET_IN = "in"
CALLERS = (
    "no token",
    "worker",
    "disabled",
    "stranger",
    "former",
    "member",
    "job",
    "owner",
    "admin",
)
# The batch is the owner's, in a project of the member, which the former member has left. The job's
# token is that of a running job of an admin, who is in no project.
RULES = {
    "open": "in in in in in in in in in",
    "users": "401 403 401 in in in in in in",
    "team": "401 403 401 404 404 in 404 in in",
    "owner": "401 403 401 404 404 403 404 in in",
    "owner alone": "401 403 401 404 404 403 404 in 403",
    "admins": "401 403 401 403 403 403 403 403 in",
    "workers": "401 in 401 403 403 403 403 403 403",
    "attempts": "401 401 401 401 401 401 401 401 401",
    "servers": "401 401 401 401 401 401 401 401 401",
    "hail users": "401 401 401 in in in in in in",
    "hail team": "401 401 401 404 404 in 404 in 404",
    "hail owner": "401 401 401 404 404 404 404 in 404",
    "hail members": "401 401 401 403 403 in 403 in in",
    "hail admins": "401 401 401 401 401 401 401 401 in",
}
B, J = "/batches/{batch}", "/batches/{batch}/jobs/{job}"
U, G = B + "/updates/{update}", B + "/job-groups/{group}"
P = "/projects/{name}/files/{path}"
TABLE = {
    "open": """GET //openapi.json //readyz //session //api/v1alpha/cloud
        /sign-on //sso/start //sso/callback;
        POST //session; DELETE //session""",
    "users": """GET /batches /jobs /requests /requests/{request} /freeze /projects /pools
        /pools/{name} /volumes /secrets /instances /me /shares /usage /overview
        /sessions/{ticket} /queue /queue/tasks /schedules /schedules/{name};
        GET /qos /qos/{name} /reservations /reservations/{name} /holdings /report;
        POST /hold /release /consequences;
        POST /batches /batches/check /cancel /requests/cancel /requests/{request}/cancel;
        PUT /secrets/{name} /schedules/{name}; DELETE /secrets/{name} /schedules/{name}""",
    "team": f"""GET {B} {B}/groups {B}/failures {B}/attempts {B}/usage {B}/steps {B}/answers
        {B}/notifications {J}/parents {J}/log/search
        {J} {J}/log {B}/files/{{path}} {U}
        /projects/{{name}} {P} /volumes/{{name}}; PUT {P}; DELETE {P}; POST {B}/retry""",
    "owner": f"""POST {B}/jobs {B}/updates {U}/commit {B}/cancel {J}/sessions
        {B}/groups/{{group}}/cancel {J}/cancel {B}/hold {B}/release {J}/hold {J}/release
        {B}/signal {J}/signal {B}/groups/{{group}}/signal {J}/requeue
        {B}/groups/{{group}}/hold {B}/groups/{{group}}/release; PATCH {B} {J} {B}/groups/{{group}};
        PUT {U}/chunks/{{chunk}} {B}/files/{{path}}; DELETE {B} {B}/files/{{path}}""",
    "owner alone": f"GET {B}/places",
    "admins": """GET /users /users/{name} /users/{name}/tokens /pools/{name}/tokens /admin/check
        /admin/swf /instances/{name}/log;
        PUT /qos/{name} /reservations/{name}; DELETE /qos/{name} /reservations/{name};
        PUT /freeze /users/{name} /projects/{name} /pools/{name} /volumes/{name};
        POST /users/{name}/tokens /pools/{name}/tokens /pools/{name}/drain /pools/{name}/undrain
        /instances/{name}/drain /instances/{name}/undrain /pools/{name}/maintenance;
        DELETE /users/{name} /projects/{name} /pools/{name} /volumes/{name} /instances/{name}
        /users/{name}/tokens/{token} /pools/{name}/tokens/{token} /pools/{name}/maintenance""",
    "workers": "GET /worker/socket /worker/sessions/{ticket}; PUT /worker/logs",
    "servers": "POST /server/inquiries",
    "attempts": "; ".join(
        f"{m} /attempt/files/{{path}} /attempt/shared/{{path}}" for m in ("GET", "PUT", "DELETE")
    )
    + "; POST /attempt/merges",
    "hail users": """GET /batches /supported_regions /default_region /userinfo /billing_projects
        /billing_breakdown; POST /batches/create /batches/create-fast""",
    "hail team": f"""GET {B} {B}/jobs {B}/job-groups {G} {G}/jobs {G}/job-groups {J} {J}/attempts
        {J}/resource_usage {J}/jvm_profile {J}/log {J}/log/{{step}};
        PATCH {B}/cancel {G}/cancel; DELETE {B}""",
    "hail owner": f"""POST {B}/update-fast {B}/updates/create {B}/jobs/create {U}/jobs/create
        {U}/job-groups/create; PATCH {B}/close {U}/commit""",
    "hail members": "GET /billing_projects/{name}",
    "hail admins": """POST /billing_projects/{name}/{step} /billing_limits/{name}/edit
        /billing_projects/{name}/users/{user}/{step}""",
}
# A 404 that says this hides the thing itself; any other comes after the caller was let in.
HIDDEN = re.compile(rb"there is no (batch \d+|project lab|volume lab)(\"|$)")


def rules_by_route():
    rules = {}
    for rule, text in TABLE.items():
        prefix = "/api/v1alpha" if rule.startswith("hail") else "/api/v1"
        for method, *paths in map(str.split, text.split(";")):
            rules |= {(method, p[1:] if p.startswith("//") else prefix + p): rule for p in paths}
    return rules


def plain(path):
    return re.sub(r":[^}]*", "", path).replace("{version}", "1")


def outcome(reply):
    assert reply.status < 500, reply.body
    hidden = reply.status == 404 and HIDDEN.search(reply.body)
    return str(reply.status) if hidden or reply.status in (401, 403) else LET_IN


def test_every_route_checks_its_caller(deployment):
    rules, admin = rules_by_route(), deployment.start_server().admin
    assert {(route.method, plain(route.path)) for route in (*ROUTES, *HAIL_ROUTES)} == rules.keys()

    apis = {name: deployment.user(name) for name in ("disabled", "stranger", "former", "member")}
    owner = apis["owner"] = deployment.user("owner")
    admin.call("PUT", "/projects/lab", {"members": ["disabled", "former"]})
    admin.call("PUT", "/users/disabled", {"disabled": True})
    deployment.start_worker()
    kept = deployment.directory / "token"
    script = f"cp $FAIRQ_TOKEN_FILE {kept}.new; mv {kept}.new {kept}; exec sleep 600"
    deployment.user("boss", admin=True).submit({"command": script, "api_access": True})
    until(kept.exists)
    tokens = {"no token": None, "worker": deployment.worker_token(), "job": kept.read_text()}
    apis |= {name: deployment.api(token) for name, token in tokens.items()} | {"admin": admin}
    for (method, path), rule in rules.items():
        admin.call("PUT", "/projects/lab", {"members": ["owner", "member", "disabled"]})
        admin.call("PUT", "/volumes/lab", {"path": "/lab", "projects": ["lab"]})
        values = defaultdict(lambda: 1, user="member", group=0)
        values["step"] = "add" if "{user}" in path else "create"
        values["name"] = "nothing" if rule == "admins" else "lab"
        body = None if method == "GET" else {"jobs": []}
        if (rule == "owner" and method == "PATCH") or path.endswith("/retry"):
            body = {"cpu": 1}
        bodies = {"sessions": {"kind": "attach"}, "signal": {"name": "USR1"}, "requeue": {}}
        body, got = bodies.get(path.rpartition("/")[2], body), {}
        for caller in CALLERS:
            if "{batch}" in path and (
                caller == "no token" or got.get("member") == LET_IN or caller == "admin"
            ):
                unfit = {"command": "true", "labels": {"no": "fit"}}
                values["batch"] = owner.submit(
                    unfit, project="lab"
                )  # The last may have deleted it.
            target = f"/{path.format_map(values)}" + "?text=x" * path.endswith("/search")
            got[caller] = outcome(apis[caller].send(method, target, body))
        assert got == dict(zip(CALLERS, RULES[rule].split(), strict=True)), (method, path)


def test_lists_show_a_stranger_nothing(shared):
    batch, stranger = shared.user("owner").submit({"command": "true"}), shared.user("outsider")
    assert stranger.send("GET", f"/jobs?batch={batch}").status == 404
    for query in ("all_users=true", "user=owner"):
        assert stranger.get(f"/jobs?{query}")["jobs"] == []
        assert stranger.get(f"/batches?{query}")["batches"] == []
    assert stranger.get("/requests?user=owner")["requests"] == []
