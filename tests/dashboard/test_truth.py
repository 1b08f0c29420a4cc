"""The dashboard says what is so, and asks before it does harm."""

import re

import pytest
from playwright.sync_api import expect

from ..support.waiting import until

pytestmark = pytest.mark.services


def test_a_change_to_a_project_shows_what_it_would_end(person, cluster):
    admin, eve = cluster.admin, cluster.user("eve")
    admin.call("PUT", "/projects/lab", {"members": ["eve"]})
    admin.call("PUT", "/users/eve", {"default_project": "lab"})
    nightly = {"cron": "@yearly", "batch": {"project": "lab", "jobs": [{"command": "x"}]}}
    eve.call("PUT", "/schedules/nightly", nightly)
    batch = eve.submit({"command": "true"}, held=True)
    person.sign_in("/projects")
    person.submit("Edit project lab", "Save", Budget="2,5")
    person.sees("Budget: write a number as in 2.5 or 1000, not 2,5")
    person.type("Budget", "0")
    person.press("Save")
    person.sees(f"so this cancels the unfinished batch {batch}.")
    person.type("Budget", "")
    person.type("Members", "")
    person.press("Save anyway")  # It is another change now, and is asked about in its turn.
    for text in ("of those who leave", "the default project of eve", "nightly of eve"):
        person.sees(text)
    assert [*map(admin.get("/projects/lab").get, ("members", "budget"))] == [["eve"], None]
    person.press("Save anyway")
    person.sees("No longer in it: eve.")
    assert admin.wait(batch)["state"] == "Cancelled"
    person.submit("Delete project lab", "Delete")
    person.sees("would be refused at each firing: nightly of eve")
    asked = {"method": "DELETE", "path": "/projects/lab"}
    assert eve.send("POST", "/consequences", asked).status == 403


def test_an_only_token_and_a_disabled_user(person, cluster):
    fay = cluster.user("fay")
    batch = fay.submit({"command": "true"}, held=True)
    [token] = fay.get("/users/fay/tokens")["tokens"]
    person.sign_in("/tokens", fay.token)
    person.submit(f"Revoke {token['id']}", "Revoke")
    person.sees("It is the only token that fay has")
    person.sees("would be signed out")
    for digit in "12":  # The second link differs from the first only after its #.
        person.page.goto(f"/terminal#{digit * 64}")
        person.sees(f"with the code {digit * 12}")
        person.press("Confirm")
        person.sees("That terminal is now signed in as fay.")
    person.page.goto("/")
    person.page.goto(re.search(r"open (\S+)", cluster.server.output.read_text())[1])
    person.press(person.link("Users"))  # That link has made her browser the admin's.
    person.submit("Disable fay", "Disable")
    person.sees(f"This cancels the unfinished batch {batch} of theirs.")
    person.press("Disable anyway")
    person.press("Enable fay")
    expect(person.button("Disable fay")).to_be_visible()
    assert fay.wait(batch)["state"] == "Cancelled"


def test_windows_go_one_at_a_time_and_times_are_local_with_their_zone(visit, cluster):
    admin, person = cluster.admin, visit(cluster.url, timezone_id="Asia/Tokyo", locale="en-GB")
    admin.call("PUT", "/pools/kept", {})
    for day in (1, 9):
        times = {"from": f"2090-01-0{day}T00:00:00Z", "until": f"2090-01-0{day}T12:00:00Z"}
        admin.call("POST", "/pools/kept/maintenance", times)
    whole = re.compile(r"from 1 Jan 2090, 09:00 GMT\+9 until 1 Jan 2090, 21:00 GMT\+9")
    person.sign_in("/pools")
    person.sees(whole)
    times = {"From": "2090-01-01T10:00", "Until": "2090-01-01T11:00"}
    person.submit("Maintenance of pool kept", "Plan it", **times)
    expect(person.dialog.get_by_role("alert")).to_contain_text(whole)
    person.press("Not now")
    person.submit("Call off maintenance-2", "Call off")
    until(lambda: [w["name"] for w in admin.get("/pools/kept")["maintenance"]] == ["maintenance-1"])
    person.press(person.link("Policy"))
    expect(person.page.get_by_role("img", name=whole)).to_be_visible()
    person.submit("Edit reservation maintenance-1", "Save")
    person.sees("Nothing was changed.")
    person.submit("Add QOS…", "Add", Name="debug", Rank="5", Longest_timeout="30m")
    person.submit("Add reservation…", "Add", Name="paper", Cores="1", Users="admin")
    person.sees("1 core of default")
    assert admin.get("/qos/debug")["rank"] == 5
    person.submit("Delete reservation paper", "Delete")
    expect(person.page.get_by_text("1 core of default")).to_have_count(0)


def test_links_lead_to_just_the_jobs_that_they_name(person, cluster):
    def step(name, command="true", **more):
        rows = ({"name": name.format(row), "attributes": {"row": row}} for row in ("2", "b"))
        return [{"command": command} | row | more for row in rows]

    hog = {"command": "head -c 999M /dev/zero | tail | sleep 60", "memory": "20Mi"}
    batch = cluster.admin.submit(
        *step("minimap2"),
        *step("minimap2-again", after=["minimap2"]),
        *step("sort-{}-bam", after=["minimap2"]),
        {"command": "exit 137", "count": 6},
        hog,
    )
    cluster.admin.wait(batch)
    page = person.sign_in()
    for link, names in (
        ("minimap2", ["minimap2 (2)", "minimap2 (b)"]),
        ("sort-bam", ["sort-2-bam", "sort-b-bam"]),
        ("all 6", ["\N{EN DASH}"] * 6),
    ):
        page.goto(f"/batches/{batch}")
        person.press(person.link(link))
        expect(page.locator("#jobs td[data-label=Name]")).to_have_text(names)
    page.goto(f"/batches/{batch}?page=2")
    person.press(person.link("Go to the first."))
    person.sees("13 in all")
    page.goto(f"/batches?name={batch}")
    expect(person.link(f"batch {batch}")).to_be_visible()
    page.goto(f"/requests?words=Submit+batch+{batch}")
    expect(page.locator("tbody td:first-child")).to_have_text([f"Submit batch {batch}"])


def test_a_job_says_why_it_ran_again_and_can_get_more_time(person, cluster, tmp_path):
    admin, go = cluster.admin, tmp_path / "go"
    first = f"seq 500; until [ -e {go} ]; do sleep 0.1; done; exit 3"
    command = f"[ $FAIRQ_ATTEMPT = 2 ] || {{ {first}; }}; echo anew; sleep 600"
    errors = f"{tmp_path}/$FAIRQ_BATCH_ID-${{FAIRQ_INDEX:03}}.$FAIRQ_ATTEMPT<b>"
    job = {"command": command, "retries": 1, "timeout": "1h", "indices": "7", "stderr": errors}
    batch = admin.submit(job)
    page = person.sign_in(f"/batches/{batch}/jobs/1")
    expect(log := page.get_by_role("log")).to_contain_text("500")
    log.evaluate("(it) => it.scrollTo(0, 100)")
    expect(page).to_have_url(re.compile("attempt=1"))
    person.press("End")
    expect(page).not_to_have_url(re.compile("attempt=1"))
    go.touch()
    expect(log).to_have_text("anew")
    person.sees("It ran again: attempt 1, on local, ended with exit code 3.")
    person.sees(f"It writes to {tmp_path}/{batch}-007.2<b>.")
    assert (tmp_path / f"{batch}-007.2<b>").exists()
    person.submit("More time…", "Save", Timeout="2h")
    until(lambda: admin.job(batch)["spec"]["timeout"] == 7200)
    admin.call("POST", f"/batches/{batch}/cancel")


def test_a_held_batch_shows_as_such_and_leaves_a_way_on(person, cluster):
    first = {"command": "sleep 600", "name": "a"}
    jobs = first, {"command": "true", "after": ["a"], "always_run": True}
    batch = cluster.admin.submit(*jobs, held=True)
    page = person.sign_in(f"/batches/{batch}/jobs/2")
    expect(page.get_by_role("row").filter(has_text=f"{batch}.1")).to_contain_text("Held")
    cluster.admin.call("POST", f"/batches/{batch}/release")
    until(lambda: "Running" in cluster.admin.counts(batch))
    cluster.admin.call("POST", f"/batches/{batch}/hold")
    page.goto(f"/batches/{batch}")
    person.submit("Cancel batch…", "Cancel batch")
    expect(person.button("Cancel the rest…")).to_be_visible()
    person.press("Release")
    assert cluster.admin.wait(batch)["counts"]["Success"] == 1


@pytest.mark.sqlite_only
def test_a_schedule_is_made_and_shows_how_it_last_went(visit, deployment):
    gil, person = deployment.start_server().user("gil"), visit(deployment.url)
    person.sign_in("/schedules", gil.token)
    fields = {"Name": "weekend", "Command": "./tidy.sh", "Cron_line": "0 2 * * SAT-SUN"}
    person.submit("Add schedule…", "Add", Memory="1Gi", **fields)
    person.sees("Added weekend.")
    [job] = gil.get("/schedules/weekend")["batch"]["jobs"]
    assert (job["command"], job["memory"]) == ("./tidy.sh", "1Gi")
    deployment.make_schedules_due(7)
    deployment.start_server()
    batch = until(lambda: gil.get("/schedules/weekend")["last_batch"])
    gil.call("POST", f"/batches/{batch}/cancel")
    person.page.reload()
    expect(person.page.locator("td[data-label=Last]")).to_contain_text(f"batch {batch} Cancelled")


def test_a_pool_says_why_it_has_no_instances(person, cluster):
    def provider(listing):
        return {"kind": "command", "create": ["true"], "list": listing, "delete": ["true"]}

    admin = cluster.admin
    admin.call("PUT", "/pools/closed", {"provider": provider(["true"]), "max_instances": 0})
    admin.call(
        "PUT", "/pools/blind", {"provider": provider(["sh", "-c", "echo denied >&2; false"])}
    )
    admin.call("POST", "/instances/local/drain")
    person.sign_in()
    person.sees("Pool closed has a max_instances of 0")
    person.sees("1 instance out of use: local")
    person.sees(re.compile("Pool blind cannot list its instances: .*denied"))
    admin.call("POST", "/instances/local/undrain")


def test_the_end_of_a_failed_jobs_log_is_in_view_with_its_progress_bars(person, cluster):
    bars = 'for b in a b c; do printf "\\r$b %090d" $(seq 3000); echo; done'
    job = cluster.admin.run(command=f"seq 99; {bars}; echo the cause; false")
    page = person.sign_in(f"/batches/{job['batch_id']}/jobs/1")
    expect(page.get_by_role("log").get_by_text("the cause")).to_be_in_viewport()
    expect(page.get_by_role("log")).to_contain_text(re.compile("a 0+3000b 0+3000c 0+3000"))


# Keeps the labels that each chart's canvas was last drawn with.
NOTE_LABELS = """const { clearRect, fillText } = CanvasRenderingContext2D.prototype;
Object.assign(CanvasRenderingContext2D.prototype, {
    clearRect(...all) { this.canvas.labels = []; clearRect.apply(this, all); },
    fillText(...all) { this.canvas.labels.push(all[0]); fillText.apply(this, all); },
});"""
LABELS = "() => [...document.querySelectorAll('canvas')].map((it) => it.labels)"


def test_failures_and_use_are_put_down_to_the_right_cause(person, cluster, tmp_path):
    admin, page, ill = cluster.admin, person.page, tmp_path / "ill"
    hal, ida = cluster.user("hal"), cluster.user("ida")
    admin.call("PUT", "/pools/pair", {"rates": {"core_hour": 3600}})
    admin.call("PUT", "/projects/dept", {})
    admin.call("PUT", "/projects/wet", {"parent": "dept", "members": ["hal"]})
    check = f"[ ! -e {ill} ] || {{ echo '<b>no disk</b>'; false; }}"
    checking = "--health-check", check, "--health-interval", "1s"
    for name in ("left", "right"):
        cluster.start_worker(*checking, name=name, pool="pair")
    job = {"command": "echo I am $FAIRQ_NODE_RANK", "pool": "pair"}
    second_fails = f"{job['command']}; [ $FAIRQ_NODE_RANK = 1 ] && exit 3; sleep 600"
    gang = hal.submit(job | {"command": second_fails, "nodes": 2, "retries": 1}, project="wet")
    brief, long = job | {"timeout": "2h"}, job | {"command": "sleep 1", "timeout": "1h"}
    unequal = hal.submit(brief, long, project="wet")
    page.add_init_script(NOTE_LABELS)
    hal.wait(gang)
    person.sign_in(f"/batches/{gang}/jobs/1")
    expect(page.get_by_role("log")).to_have_text("I am 1")
    person.sees(f"attempt 1, on {hal.job(gang)['attempts'][0]['nodes'][1]['instance']}, ended")
    hal.wait(unequal)
    page.goto(f"/batches/{unequal}")
    expect(page.locator("td[data-label=Time]")).to_contain_text("of 1 h 0 min")

    page.goto("/usage?by=project")
    costs = page.locator("td[data-label=Cost]")
    dept, wet = (page.get_by_role("row").filter(has_text=n).locator(costs) for n in ("dept", "wet"))
    assert float(dept.inner_text()) == float(wet.inner_text()) >= 1
    *_, total = each = [*map(float, costs.all_inner_texts())]
    assert total == pytest.approx(sum(each[:-1]) - float(wet.inner_text()), abs=0.01)

    busy = [(user, user.submit(job | {"command": "sleep 600"})) for user in (hal, ida)]
    ill.touch()
    page.goto("/")
    chart = page.locator("section", has_text="Pool pair").locator("figure", has_text="over time")
    key = chart.locator(".key", has_text="ida").locator("i")
    colour = key.get_attribute("style")
    person.press(person.link("ida"))
    expect(chart).not_to_contain_text("hal")
    assert key.get_attribute("style") == colour
    until(lambda: all(page.evaluate(LABELS)))
    assert [each for each in page.evaluate(LABELS) if len(each) > len(set(each))] == []

    person.sees("2 instances out of use: left, right")
    person.press(person.link("Pools"))
    person.press("Drain right")  # Undraining would not mend what its health check finds.
    expect(person.button("Undrain right")).to_be_visible()
    undrained = cluster.cli("instance", "undrain", "right", check=True)
    assert "no disk" in undrained.stdout + undrained.stderr
    person.press(person.link("left"))
    expect(page.locator(".warning")).to_contain_text(re.compile("health check.*<b>no disk</b>"))
    for user, batch in busy:
        user.call("POST", f"/batches/{batch}/cancel")
