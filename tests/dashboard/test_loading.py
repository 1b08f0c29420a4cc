"""What the dashboard shows is loading, live, stale, failed or gone, and says which."""

import signal

import pytest
from playwright.sync_api import expect

from ..support.processes import Deployment
from ..support.waiting import until

pytestmark = pytest.mark.services

# What a page says when all is well and there is nothing.
EMPTY = ".empty, .log, tbody"
FAULTS = {
    "The server cannot be reached": lambda route: route.abort(),
    "The server answered 502": lambda route: route.fulfill(status=502, body="<html>"),
    "not an answer of fairq's": lambda route: route.fulfill(body="<html>"),
}


def test_no_failure_reads_as_empty(anyone, cluster):
    batch = cluster.admin.run(command="echo said; false")["batch_id"]
    page, job = anyone.sign_in(), f"/batches/{batch}/jobs/1"
    said, fault = [*FAULTS.items()][("keyboard", "phone", "laptop").index(anyone.way)]
    for path, fails, what in (
        ("/", "overview*", "the overview"),
        ("/pools", "instances", "the pools"),
        ("/schedules", "schedules*", "the schedules"),
        ("/usage", "usage*", "the usage"),
        (f"/batches/{batch}", "failures", "the failures"),
        (job, "log*", "the log"),
    ):
        page.route(f"**/api/v1/**/{fails}", fault)
        page.route(f"**/api/v1/{fails}", fault)
        page.goto(path)
        expect(alert := page.get_by_role("alert")).to_contain_text(f"Could not load {what}")
        expect(alert).to_contain_text(said)
        assert alert.locator("..").locator(EMPTY).count() == 0
        page.unroute_all()
    expect(page.get_by_role("log")).to_have_text("said")  # It has tried again by itself.


def test_slow_is_loading_hung_is_stale_and_deleted_is_gone(visit, cluster):
    person, held = visit(cluster.url, "phone"), []
    batch = cluster.admin.submit({"command": "true"}, held=True)
    page, url = person.sign_in(), f"**/api/v1/batches/{batch}"
    page.route(url, lambda route: held.append(route))
    page.goto(f"/batches/{batch}")
    person.sees(f"Loading batch {batch}… The server is slow")
    held[-1].continue_()
    person.sees("Nothing runs (held)")
    expect(note := page.locator(".stale-note")).to_contain_text("Not live: as of")
    expect(note).to_contain_text("The server does not answer.")
    expect(page.locator(".stale .facts")).to_be_visible()
    page.unroute_all(behavior="ignoreErrors")
    cluster.admin.call("DELETE", f"/batches/{batch}")
    person.sees(f"Gone. There is no batch {batch}.")
    expect(page.locator("main button")).to_have_count(0)


def test_a_filtered_list_is_as_live_as_any_and_shows_no_other_filters_rows(person, cluster):
    cluster.admin.submit(name="first")
    page = person.sign_in("/batches?name=first")
    person.sees("· first")
    page.clock.install()
    page.reload()
    person.sees("· first")
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 1)
    cluster.admin.submit(name="first again")
    for _ in range(10):  # Ten seconds of the page's clock, and time for each answer.
        page.clock.run_for(1000)
        page.request.get("/session")
    person.sees("· first again")
    page.route("**/api/v1/batches?*", lambda route: None)
    page.clock.resume()
    person.type("Name or id", "other")
    page.keyboard.press("Enter")
    person.sees("Loading the batches")
    assert page.locator("tbody").count() == 0


def test_through_a_failover(visit, tmp_path, mariadb_server):
    with Deployment(tmp_path, mariadb_server.new_database()) as cluster:
        leader, first = cluster.start_server("--lease", "2s").server, cluster.url
        cluster.port = 0
        admin = cluster.start_server("--lease", "2s").admin
        cluster.start_worker(urls=f"{first},{cluster.url}")
        talk = f"echo before; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo after; sleep 600"
        admin.wait(admin.submit({"command": "true", "count": 20}))
        batch = admin.submit({"command": talk})

        def charted():
            [pool] = admin.get("/overview")["pools"]
            return dict(zip(pool["times"], pool["jobs_per_second"], strict=True))

        busy = until(lambda: [at for at, rate in charted().items() if rate])[0]
        until(lambda: max(charted()) > busy + 2)
        person = visit(cluster.url)
        page = person.sign_in(f"/batches/{batch}/jobs/1")
        person.sees("live, following")
        person.press("Freeze…")
        leader.send_signal(signal.SIGSTOP)
        (tmp_path / "go").touch()
        expect(page.get_by_role("log")).to_have_text("beforeafter")
        person.press(person.button("Freeze", person.dialog))
        person.sees("Frozen by admin")
        leader.send_signal(signal.SIGCONT)
        expect(page.locator(".stale-note")).to_have_count(0)
        assert len(admin.get("/requests?name=set_freeze")["requests"]) == 1
        assert charted()[busy] > 0
