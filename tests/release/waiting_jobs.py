"""Every way in which a released server stores a job that waits, and how each must finish.

A scenario is a generator of three parts. The first stores its jobs on the released server. The
second runs on today's, once there are workers, while *gated* jobs still cannot end. The third runs
when the gate has opened.
"""

import fcntl
import json
import sys
import threading
import zipfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from ..support.mail import mail_server
from ..support.processes import FAIRQ
from ..support.waiting import until

FAR_OFF, LONG_AGO = "2999-01-01T00:00:00Z", "2000-01-01T00:00:00Z"
MIB = 2**20


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.server.status, body["id"]))
        self.send_response(self.server.status)
        self.end_headers()


class Jobs:
    """Makes jobs that record their starts and ends in one file. Their pool, `later`, has workers
    only after the upgrade. Until then no callback or mail is taken either."""

    def __init__(self, deployment, gate, receiver, inbox):
        self.deployment, self.directory = deployment, deployment.directory
        self.receiver, self.inbox, self._gate = receiver, inbox, gate
        self._events = self.directory / "events"
        deployment.server_env["LAG"] = str(self.directory)
        # As variables, since 0.1.0 would refuse the flags for mail.
        flags = (*inbox.flags, "--callback-host", "127.0.0.1")
        for flag, value in zip(flags[::2], flags[1::2], strict=True):
            deployment.server_env[f"FAIRQ_{flag[2:].upper().replace('-', '_')}"] = value
        receiver.calls, receiver.status, inbox.answer = [], 503, "451 not now"
        fcntl.flock(gate, fcntl.LOCK_EX)
        self.wait_at_gate = f"flock -s {gate.name} true"

    @classmethod
    @contextmanager
    def of(cls, deployment):
        with (
            (deployment.directory / "gate").open("w") as gate,
            HTTPServer(("127.0.0.1", 0), Receiver) as receiver,
            mail_server() as inbox,
        ):
            threading.Thread(target=receiver.serve_forever, daemon=True).start()
            try:
                yield cls(deployment, gate, receiver, inbox)
            finally:
                receiver.shutdown()

    @property
    def admin(self):
        return self.deployment.admin

    def lag(self, work):
        """See tests/support/lagging_server.py."""
        (self.directory / work).touch()

    def accept_messages(self):
        self.receiver.status, self.inbox.answer = 200, "250 OK"

    def open_gate(self):
        fcntl.flock(self._gate, fcntl.LOCK_UN)

    def job(self, command="true", **fields):
        note = f"$FAIRQ_BATCH_ID $FAIRQ_JOB_ID $FAIRQ_CPU $FAIRQ_MEMORY >> {self._events}"
        script = f"echo start {note}; ({command}); code=$?; echo end {note}; exit $code"
        return {"command": script, "pool": "later", "cpu": 0.25} | fields

    def gated(self, command="true", **fields):
        return self.job(f"{self.wait_at_gate}; {command}", **fields)

    def submit(self, *jobs, **batch):
        return self.admin.submit(*jobs or [self.job()], **batch)

    def ended(self, *jobs, **batch):
        """A batch that the released server runs to its end."""
        number = self.submit(*(job | {"pool": "default"} for job in jobs), **batch)
        self.admin.wait(number)
        return number

    def change(self, path, **fields):
        self.admin.call("PATCH", f"/batches/{path}", fields)

    def post(self, path):
        self.admin.call("POST", f"/batches/{path}")

    def reach(self, batch, *states):
        try:
            until(lambda: self.admin.states(batch) == list(states), 30)
        except TimeoutError:
            listed = self.admin.get(f"/jobs?batch={batch}")["jobs"]
            found = [(job["state"], job["error"] or job["waiting"]) for job in listed]
            raise AssertionError(f"batch {batch} is not {states}, but {found}") from None

    def reason(self, batch, job=1):
        named = {"User-Agent": "tests"}  # Without one, 0.2.0 gives only the reasons of 0.1.0.
        found = self.admin.send("GET", f"/batches/{batch}/jobs/{job}", headers=named).json
        return (found["waiting"] or {}).get("reason")

    def assert_waits(self, reason, batch, job=1):
        assert self.reason(batch, job) == reason, self.admin.job(batch, job)

    def events(self, batch=None):
        found = [line.split() for line in self._events.read_text().splitlines()]
        found = [(kind, (int(its), int(job)), size) for kind, its, job, *size in found]
        return [event for event in found if batch in (None, event[1][0])]

    def assert_order(self, *jobs):
        """Each, as (batch, job), ended before the next started."""
        found = [(kind, job) for kind, job, _ in self.events() if job in jobs]
        assert found == [(kind, job) for job in jobs for kind in ("start", "end")]

    def sizes(self, batch):
        """The cores and MiB of each attempt, in the order of the jobs."""
        starts = [(job, size) for kind, job, size in self.events(batch) if kind == "start"]
        starts.sort(key=lambda start: start[0])
        return [(float(cpu), int(memory) // MIB) for _, (cpu, memory) in starts]

    def most_at_once(self, batch):
        running = most = 0
        for kind, _, _ in self.events(batch):
            running += 1 if kind == "start" else -1
            most = max(most, running)
        return most


def a_pool_with_no_worker(jobs):
    batch = jobs.submit(jobs.job(cpu=0.5, memory="100Mi", count=2))
    jobs.assert_waits("no_instances", batch)
    yield
    jobs.reach(batch, "Success", "Success")
    yield
    assert jobs.sizes(batch) == [(0.5, 100)] * 2


def after_in_the_batch(jobs):
    parents = (jobs.job(name="a", pool="default"), jobs.gated(name="a"))
    batch = jobs.submit(*parents, jobs.job(after=["a"], count=2), jobs.job(after=[3, 4]))
    jobs.reach(batch, "Success", "Ready", "Pending", "Pending", "Pending")
    yield
    jobs.reach(batch, "Success", "Running", "Pending", "Pending", "Pending")
    yield
    jobs.reach(batch, *["Success"] * 5)
    for child in (3, 4):
        jobs.assert_order((batch, 1), (batch, 2), (batch, child), (batch, 5))


def after_across_updates(jobs):
    batch = jobs.ended(jobs.job())
    jobs.admin.add(batch, jobs.gated(name="a", after=[1]))
    jobs.admin.add(batch, jobs.job(after=[1, "a"]))
    jobs.admin.add(batch, jobs.job(after=[3]))
    yield
    jobs.reach(batch, "Success", "Running", "Pending", "Pending")
    yield
    jobs.reach(batch, *["Success"] * 4)
    jobs.assert_order(*((batch, job) for job in (1, 2, 3, 4)))


def always_run_after_a_failure(jobs):
    more_than_one_barrier_releases = jobs.job(after=[1], count=520)
    clean_up = jobs.job(after=[1], always_run=True)
    batch = jobs.submit(jobs.gated("false"), clean_up, more_than_one_barrier_releases)
    yield
    jobs.reach(batch, "Running", *["Pending"] * 521)
    yield
    jobs.reach(batch, "Failed", "Success", *["Cancelled"] * 520)
    jobs.assert_order((batch, 1), (batch, 2))


def cancelled_while_pending(jobs):
    children = (jobs.job(after=[2], always_run=True), jobs.job(after=[2]))
    batch = jobs.submit(jobs.gated(), jobs.job(after=[1]), *children)
    jobs.post(f"{batch}/jobs/2/cancel")
    yield
    jobs.reach(batch, "Running", "Cancelled", "Pending", "Pending")
    yield
    jobs.reach(batch, "Success", "Cancelled", "Success", "Cancelled")
    jobs.assert_order((batch, 1), (batch, 3))


def a_back_off(jobs):
    jobs.lag("back-offs")
    batch = jobs.submit(jobs.job("[ $FAIRQ_ATTEMPT = 2 ]", retries=1, pool="default"))
    until(lambda: jobs.reason(batch) == "backoff")
    yield
    jobs.reach(batch, "Success")
    yield
    assert [attempt["exit_code"] for attempt in jobs.admin.job(batch)["attempts"]] == [1, 0]


def an_owed_callback(jobs):
    batch = jobs.ended(jobs.job(), callback=f"http://127.0.0.1:{jobs.receiver.server_port}/")
    until(lambda: (503, batch) in jobs.receiver.calls)
    yield
    yield
    until(lambda: (200, batch) in jobs.receiver.calls)


def unapplied_requests(jobs, can_follow):
    """A submission and an update are recorded, and only today's server takes them in."""
    parent = jobs.submit(jobs.job(), jobs.gated())
    each = {"depends_on": [{"batch": parent, "each": True}]} if can_follow else {}
    pair = (jobs.job(), jobs.job() if can_follow else jobs.gated())
    grown = jobs.submit(*pair, **each)
    jobs.lag("requests")
    added = [jobs.job(after=[1]), jobs.job(after=[2]), jobs.job(after=[3, 4])]
    bodies = {"/batches": {"jobs": pair, **each}, f"/batches/{grown}/jobs": {"jobs": added}}
    for path, body in bodies.items():
        assert jobs.admin.send("POST", path, body, {"Prefer": "respond-async"}).status == 202
    assert len(jobs.admin.states(grown)) == 2
    yield
    staged, second = grown + 1, "Pending" if can_follow else "Running"
    jobs.reach(staged, "Success", second)
    jobs.reach(grown, "Success", second, "Success", "Pending", "Pending")
    yield
    jobs.reach(staged, "Success", "Success")
    jobs.reach(grown, *["Success"] * 5)
    jobs.assert_order((grown, 2), (grown, 4), (grown, 5))


def holds(jobs):
    whole = jobs.submit(held=True)
    jobs.admin.add(whole, jobs.job())
    parts = jobs.submit(jobs.job(group="a/b"), jobs.job(count=3), jobs.job(after=[3]))
    jobs.post(f"{parts}/groups/a/hold")
    jobs.post(f"{parts}/jobs/3/hold")
    but_one = jobs.submit(jobs.job(count=2), held=True)
    jobs.post(f"{but_one}/jobs/2/release")
    yield
    jobs.reach(parts, "Ready", "Success", "Ready", "Success", "Pending")
    jobs.reach(but_one, "Ready", "Success")
    for job in ((whole, 1), (whole, 2), (parts, 1), (parts, 3), (but_one, 1)):
        jobs.assert_waits("held", *job)
    yield
    jobs.post(f"{parts}/jobs/3/release")
    jobs.reach(parts, "Ready", *["Success"] * 4)
    for path in (whole, but_one, f"{parts}/groups/a"):
        jobs.post(f"{path}/release")
    assert {jobs.admin.wait(batch)["state"] for batch in (whole, parts, but_one)} == {"Success"}


def finished_updates(jobs):
    array = jobs.job(count=3, memory="100Mi", pool="nowhere")
    batch = jobs.submit(array, jobs.job(after=[1], memory="100Mi"))
    jobs.change(batch, cpu=0.5, pool="later")
    until(lambda: not jobs.admin.get(f"/jobs?batch={batch}&pool=nowhere")["jobs"])
    jobs.change(f"{batch}/jobs/2", cpu=0.75, memory="200Mi")
    timed = jobs.submit(jobs.gated())
    jobs.change(f"{timed}/jobs/1", timeout=0.2)
    yield
    jobs.reach(batch, *["Success"] * 4)
    jobs.reach(timed, "Error")
    yield
    assert jobs.sizes(batch) == [(0.5, 100), (0.75, 200), (0.5, 100), (0.5, 100)]
    assert jobs.admin.job(timed)["attempts"][0]["reason"] == "timeout"


def an_unfinished_update(jobs):
    jobs.lag("updates")
    array = jobs.job(count=14, memory="100Mi", pool="nowhere")
    batch = jobs.submit(array, jobs.job(after=[14], memory="100Mi", pool="nowhere"))
    jobs.change(batch, cpu=0.5, pool="later")
    jobs.change(f"{batch}/jobs/13", memory="200Mi")
    jobs.change(batch, cpu=0.75)
    jobs.post(f"{batch}/jobs/12/hold")
    listed = jobs.admin.get(f"/jobs?batch={batch}")["jobs"]
    assert {job["pool"] for job in listed} == {"nowhere", "later"}
    yield
    jobs.reach(batch, *["Success"] * 11, "Ready", *["Success"] * 3)
    yield
    jobs.post(f"{batch}/release")
    jobs.reach(batch, *["Success"] * 15)
    assert jobs.sizes(batch) == [(0.75, 200 if job == 13 else 100) for job in range(1, 16)]


def not_before(jobs):
    soon = (datetime.now(UTC) + timedelta(seconds=6)).replace(microsecond=0)
    near, far = (jobs.submit(not_before=time) for time in (soon.isoformat(), FAR_OFF))
    yield
    jobs.assert_waits("not_before", far)
    yield
    jobs.change(far, not_before=LONG_AGO)
    jobs.reach(far, "Success")
    jobs.reach(near, "Success")
    assert datetime.fromisoformat(jobs.admin.job(near)["started_at"]) >= soon


def depends_on_each_outcome(jobs):
    done = jobs.ended(jobs.job())
    good, bad = jobs.submit(jobs.gated()), jobs.submit(jobs.gated("false"))
    is_met = {(good, "success"): True, (good, "failure"): False, (good, "any"): True}
    is_met |= {(bad, "success"): False, (bad, "failure"): True, (bad, "any"): True}
    children = {
        (parent, on): jobs.submit(depends_on=[{"batch": done}, {"batch": parent, "on": on}])
        for parent, on in is_met
    }
    yield
    for child in children.values():
        jobs.assert_waits("dependencies", child)
    yield
    for (parent, on), child in children.items():
        jobs.reach(child, "Success" if is_met[parent, on] else "Cancelled")
        if is_met[parent, on]:
            jobs.assert_order((parent, 1), (child, 1))


def depends_on_a_start(jobs):
    running, held = jobs.submit(jobs.gated()), jobs.submit(held=True)
    early, late = (jobs.submit(depends_on=[{"batch": b, "on": "start"}]) for b in (running, held))
    yield
    jobs.reach(early, "Success")
    jobs.assert_waits("dependencies", late)
    yield
    jobs.post(f"{held}/release")
    jobs.reach(late, "Success")


def depends_on_a_job(jobs):
    parent = jobs.submit(jobs.job(), jobs.gated())
    first, second = (jobs.submit(depends_on=[{"batch": parent, "job": job}]) for job in (1, 2))
    yield
    jobs.reach(first, "Success")
    jobs.assert_waits("dependencies", second)
    yield
    jobs.reach(second, "Success")
    jobs.assert_order((parent, 1), (first, 1))
    jobs.assert_order((parent, 2), (second, 1))


def depends_on_any(jobs):
    failed, never = jobs.ended(jobs.job("false")), jobs.submit(held=True)
    good, bad = jobs.submit(jobs.gated()), jobs.submit(jobs.gated("false"))
    met = jobs.submit(depends_on=[{"batch": b} for b in (failed, never, good)], needs="any")
    unmet = jobs.submit(depends_on=[{"batch": b} for b in (failed, bad)], needs="any")
    yield
    jobs.assert_waits("dependencies", met)
    jobs.assert_waits("dependencies", unmet)
    yield
    jobs.reach(met, "Success")
    jobs.reach(unmet, "Cancelled")
    jobs.assert_order((good, 1), (met, 1))
    jobs.post(f"{never}/cancel")


def depends_on_what_failed(jobs):
    failed, failing = jobs.ended(jobs.job("false")), jobs.submit(jobs.gated("false"))
    stuck, later = (
        jobs.submit(depends_on=[{"batch": parent}], if_unmet="wait") for parent in (failed, failing)
    )
    until(lambda: jobs.reason(stuck) == "unmet")
    yield
    jobs.assert_waits("unmet", stuck)
    jobs.assert_waits("dependencies", later)
    yield
    until(lambda: jobs.reason(later) == "unmet")
    for batch in (stuck, later):
        jobs.change(batch, depends_on=[])
        jobs.reach(batch, "Success")


def each_with_an_offset(jobs):
    parent = jobs.submit(jobs.job(), jobs.gated(), jobs.job(), jobs.gated("false"))
    each = {"batch": parent, "each": True, "offset": 1}
    child = jobs.submit(jobs.job(count=3), depends_on=[each])
    yield
    jobs.reach(child, "Pending", "Success", "Pending")
    yield
    jobs.reach(child, "Success", "Success", "Cancelled")
    for job in (1, 2):
        jobs.assert_order((parent, job + 1), (child, job))


def each_of_two_parents(jobs):
    done, other = jobs.ended(jobs.job(count=2)), jobs.submit(jobs.job(), jobs.gated())
    both = [{"batch": parent, "each": True} for parent in (done, other)]
    child = jobs.submit(jobs.job(count=2), depends_on=both)
    yield
    jobs.reach(child, "Success", "Pending")
    yield
    jobs.reach(child, "Success", "Success")
    for job in (1, 2):
        jobs.assert_order((done, job), (other, job), (child, job))


def each_stuck_for_one_job(jobs):
    parent = jobs.submit(jobs.job(pool="default"), jobs.job("false", pool="default"), jobs.gated())
    each = {"batch": parent, "each": True}
    child = jobs.submit(jobs.job(count=3), depends_on=[each], if_unmet="wait")
    jobs.reach(child, "Ready", "Pending", "Pending")
    until(lambda: jobs.reason(child, 2) == "unmet")
    yield
    jobs.reach(child, "Success", "Pending", "Pending")
    jobs.assert_waits("unmet", child, 2)
    jobs.assert_waits("dependencies", child, 3)
    yield
    jobs.reach(child, "Success", "Pending", "Success")
    jobs.change(child, depends_on=[])
    jobs.reach(child, *["Success"] * 3)


def each_with_jobs_added(jobs):
    parent = jobs.submit(jobs.job(), jobs.gated())
    child = jobs.submit(jobs.job(count=2), depends_on=[{"batch": parent, "each": True}])
    jobs.admin.add(child, jobs.job(after=[1]), jobs.job(after=[2]))
    yield
    jobs.reach(child, "Success", "Pending", "Success", "Pending")
    yield
    jobs.reach(child, *["Success"] * 4)
    for job in (1, 2):
        jobs.assert_order((parent, job), (child, job), (child, job + 2))


def each_with_jobs_changed(jobs):
    parent = jobs.submit(jobs.gated(count=4), jobs.gated("false"))
    each = {"batch": parent, "each": True, "on": "any"}
    child = jobs.submit(jobs.job(count=5, memory="100Mi"), depends_on=[each])
    jobs.post(f"{child}/jobs/1/hold")
    jobs.post(f"{child}/jobs/2/cancel")
    jobs.change(child, cpu=0.5)
    jobs.change(f"{child}/jobs/3", memory="200Mi")
    jobs.admin.add(child, jobs.job(after=[2], always_run=True, memory="100Mi"))
    yield
    assert jobs.admin.states(child)[:5] == ["Pending", "Cancelled", *["Pending"] * 3]
    yield
    jobs.reach(child, "Ready", "Cancelled", *["Success"] * 4)
    jobs.post(f"{child}/release")
    jobs.reach(child, "Success", "Cancelled", *["Success"] * 4)
    assert jobs.sizes(child) == [(0.5, 100), (0.5, 200), (0.5, 100), (0.5, 100), (0.25, 100)]


def each_beside_a_whole_batch(jobs):
    parent, other = jobs.submit(jobs.job(count=2)), jobs.submit(jobs.gated())
    both = [{"batch": parent, "each": True}, {"batch": other}]
    child = jobs.submit(jobs.job(count=2), depends_on=both)
    yield
    jobs.reach(parent, "Success", "Success")
    jobs.assert_waits("dependencies", child)
    yield
    jobs.reach(child, "Success", "Success")
    jobs.assert_order((other, 1), (child, 2))


def a_singleton_that_also_depends(jobs):
    namesake, parent = jobs.submit(jobs.gated(), name="twin"), jobs.submit()
    child = jobs.submit(name="twin", singleton=True, depends_on=[{"batch": parent}])
    yield
    jobs.reach(parent, "Success")
    jobs.assert_waits("dependencies", child)
    yield
    jobs.reach(child, "Success")
    jobs.assert_order((namesake, 1), (child, 1))


def a_chain_of_singletons(jobs):
    chain = [jobs.submit(jobs.gated(), name="link", singleton=True) for _ in range(3)]
    yield
    jobs.reach(chain[0], "Running")
    for batch in chain[1:]:
        jobs.assert_waits("dependencies", batch)
    yield
    jobs.reach(chain[2], "Success")
    jobs.assert_order(*((batch, 1) for batch in chain))


def max_running(jobs):
    array = jobs.submit(jobs.gated(count=4, max_running=2))
    updated = jobs.submit(jobs.gated(count=2), jobs.gated(cpu=0.5))
    jobs.change(updated, max_running=1)
    yield
    jobs.reach(array, "Running", "Running", "Ready", "Ready")
    jobs.assert_waits("limit", array, 3)
    until(lambda: jobs.admin.counts(updated) == {"Running": 1, "Ready": 2})
    until(lambda: len(jobs.events(array)) == 2)
    yield
    jobs.reach(array, *["Success"] * 4)
    jobs.reach(updated, *["Success"] * 3)
    assert (jobs.most_at_once(array), jobs.most_at_once(updated)) == (2, 1)


def after_each(jobs):
    first = jobs.job(f"[ $FAIRQ_RANK = 0 ] || {jobs.wait_at_gate}", name="a", count=2)
    batch = jobs.submit(first, jobs.job(after_each=["a"], count=2))
    yield
    jobs.reach(batch, "Success", "Running", "Success", "Pending")
    yield
    jobs.reach(batch, *["Success"] * 4)
    for job in (1, 2):
        jobs.assert_order((batch, job), (batch, job + 2))


def lists_of_memory(jobs):
    """One job has moved on to its second amount before the upgrade, and one does so after it."""
    go = jobs.directory / "go"
    greedy = f"{sys.executable} -c 'import signal; x = b\"x\" * 2**26; signal.pause()'"
    command = f"until [ -e {go} ]; do sleep 0.05; done; [ $FAIRQ_ATTEMPT = 2 ] || {greedy}"
    job = jobs.job(command, memory=["32Mi", "200Mi"])
    batch = jobs.submit(job | {"pool": "default"}, job)
    jobs.reach(batch, "Running", "Ready")
    jobs.post(f"{batch}/hold")
    go.touch()
    jobs.reach(batch, "Ready", "Ready")
    yield
    jobs.post(f"{batch}/release")
    yield
    jobs.reach(batch, "Success", "Success")
    assert jobs.sizes(batch) == [(0.25, 32), (0.25, 200)] * 2


def a_spent_budget(jobs):
    jobs.admin.call("PUT", "/pools/default", {"rates": {"core_hour": 10**6}})
    jobs.admin.call("PUT", "/projects/poor", {"budget": 0.001, "on_budget": "hold"})
    jobs.ended(jobs.job(), project="poor")
    batch = jobs.submit(project="poor")
    until(lambda: jobs.reason(batch) == "budget")
    yield
    jobs.assert_waits("budget", batch)
    yield
    jobs.admin.call("PUT", "/projects/poor", {"budget": 10**9})
    jobs.reach(batch, "Success")


def notifications(jobs):
    """One is owed at the upgrade, and the other's batch ends after it."""
    later = jobs.submit(jobs.gated(), notify=[{"to": "later@lab.example", "on": "end"}])
    owed = jobs.ended(jobs.job(), notify=[{"to": "owed@lab.example", "on": "end"}])
    until(lambda: b"451" in jobs.admin.send("GET", f"/batches/{owed}/notifications").body)
    yield
    yield
    jobs.reach(later, "Success")
    until(lambda: len(jobs.inbox) >= 2)
    told = sorted(message.recipients for message in jobs.inbox)
    assert told == [["later@lab.example"], ["owed@lab.example"]]


def a_paused_schedule(jobs):
    schedule = {"cron": "* * * * *", "paused": True, "batch": {"jobs": [jobs.job()]}}
    jobs.admin.call("PUT", "/schedules/often", schedule)
    stored = jobs.admin.get("/schedules/often")
    yield
    shown = jobs.admin.get("/schedules/often")
    assert stored.pop("batch").items() <= shown["batch"].items()
    assert stored.items() <= shown.items()
    yield
    assert jobs.admin.call("PUT", "/schedules/often", {"paused": False})["next_firing"]


def _wheel(directory):
    path = directory / "tiny-1-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("tiny.py", "print('tiny')")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    return str(path)


def lines_with_feature_names(jobs):
    """0.2.0 stored with each line the names of the features that its workers had to offer."""
    out, part = jobs.directory / "out", jobs.gated("echo $CUDA_VISIBLE_DEVICES", gpus=0.5)
    show_own_batch = f"{FAIRQ} show $FAIRQ_BATCH_ID > /dev/null && echo allowed"
    logs = [
        (jobs.job("echo $FAIRQ_NODES", nodes=2), "2"),
        (jobs.job(show_own_batch, api_access=True), "allowed"),
        (jobs.job("python -m tiny", requirements=[_wheel(jobs.directory)]), "tiny"),
        (jobs.job("echo written", stdout=str(out)), ""),
        (jobs.job("echo $FAIRQ_INDEX", indices="7"), "7"),
        (jobs.job("pwd", cwd="~"), str(Path.home())),
        (part, "0"),
        (part | {"gpus": 0}, "0"),
    ]
    batch = jobs.submit(*(job for job, _ in logs))
    jobs.change(f"{batch}/jobs/8", gpus=0.5)
    yield
    jobs.reach(batch, *["Success"] * 6, "Running", "Running")  # There is only one GPU.
    yield
    jobs.reach(batch, *["Success"] * 8)
    printed = [jobs.admin.log(batch, job).decode().strip() for job in range(1, 9)]
    assert printed == [log for _, log in logs]
    assert out.read_text() == "written\n"


# A message that is owed comes late in the order, since each try at it puts the next further off.
_LAST = [a_back_off, an_owed_callback]
_FIRST = [
    *(a_pool_with_no_worker, after_in_the_batch, after_across_updates),
    *(always_run_after_a_failure, cancelled_while_pending),
]
_SECOND = [
    *(holds, finished_updates, not_before, depends_on_each_outcome, depends_on_a_start),
    *(depends_on_a_job, depends_on_any, depends_on_what_failed, each_with_an_offset),
    *(each_of_two_parents, each_stuck_for_one_job, each_with_jobs_added, a_chain_of_singletons),
    *(each_with_jobs_changed, each_beside_a_whole_batch, a_singleton_that_also_depends),
    *(max_running, after_each, lists_of_memory, a_spent_budget, a_paused_schedule),
    *(lines_with_feature_names, an_unfinished_update, notifications),
]
SCENARIOS = {"0.1.0": _FIRST + _LAST, "0.2.0": _FIRST + _SECOND + _LAST}
