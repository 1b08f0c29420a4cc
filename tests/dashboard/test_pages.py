"""What the dashboard's pages show, and getting about in them."""

import re

import pytest
from playwright.sync_api import expect

from ..support.processes import Api
from ..support.proxies import start_nginx, without_tls
from ..support.waiting import free_port, until
from .browsing import MARKUP

pytestmark = pytest.mark.services

SECTIONS = ("Batches", "Jobs", "Schedules", "Shares", "Pools", "Projects", "Users", "Usage")
SECTIONS += ("Requests", "Policy", "Overview")
LONG = "W" * 60


def test_the_link_of_up_signs_in_once_and_empty_pages_say_what_to_do(person, cluster):
    page, link = person.page, re.search(r"open (\S+)", cluster.server.output.read_text())[1]
    page.goto(link)
    person.sees("Nothing has run here lately.")
    assert page.url == f"{cluster.url}/"
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert page.request.post("/session", data={"code": link.partition("=")[2]}).status == 401
    person.press(person.link("Batches"))
    person.sees("fairq submit --count")
    person.press("Sign out")
    expect(heading := page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.reload()
    expect(heading).to_be_visible()


@pytest.fixture(scope="module")
def pipeline(cluster):
    """Of a user with a long name, in a project within another. One job stays Pending."""
    user, admin = cluster.user(LONG), cluster.admin
    admin.call("PUT", "/pools/default", {"rates": {"core_hour": 3600}})
    admin.call("PUT", "/projects/faculty", {"budget": 70_000, "budget_period": "month"})
    admin.call("PUT", f"/projects/{LONG}", {"parent": "faculty", "members": [LONG]})

    def step(name, command, **more):
        rows = ({"attributes": {"row": f"Größe{n}"}, "first_rank": n} for n in range(30))
        return [{"name": name, "command": command, "array_size": 30} | row | more for row in rows]

    align = "exit $(( FAIRQ_RANK < 7 ? 3 : FAIRQ_RANK == 9 ))"
    batch = user.submit(
        *step("align", align),
        *step("call", "[ $FAIRQ_RANK != 20 ] || sleep 600", after_each=["align"], memory="1Gi"),
        {"name": LONG, "command": "true", "after": ["call"], "always_run": True, "group": LONG},
        {"name": MARKUP, "command": "true", "cwd": "/absent", "attributes": {MARKUP: MARKUP}},
        name=LONG,
        project=LONG,
    )
    until(
        lambda: (
            user.counts(batch).keys().isdisjoint({"Ready"})
            and user.counts(batch)["Pending"] == user.counts(batch)["Running"] == 1
        )
    )
    user.call(
        "PUT", f"/schedules/{LONG}", {"cron": "@yearly", "batch": {"jobs": [{"command": "x"}]}}
    )
    return batch


def test_a_pipeline_shows_its_steps_failures_and_what_a_job_waits_for(anyone, pipeline):
    page = anyone.sign_in(f"/batches/{pipeline}")
    steps = page.get_by_role("list", name="Steps").get_by_role("listitem")
    expect(steps.nth(1)).to_have_attribute("aria-label", "call: 30 jobs, after align")
    expect(steps.first).to_contain_text("30 of 30 · 8 failed")
    expect(page.get_by_role("row").filter(has_text="of 1 GiB")).to_contain_text("call")
    anyone.sees(f"{pipeline}.10 · align (Größe9)")
    anyone.press(anyone.link("all 7"))
    anyone.sees("7 in all")
    expect(page.get_by_text("Only those with exit code 3")).to_be_in_viewport()
    page.goto(f"/batches/{pipeline}")
    anyone.type("Name or sample", " GRÖßE20 ")
    page.keyboard.press("Enter")
    anyone.sees("2 in all")
    page.goto(f"/batches/{pipeline}/jobs/61")
    anyone.press(anyone.link(f"{pipeline}.51 · call (Größe20)"))
    expect(page.locator(".facts .state")).to_have_text("Running")


def test_a_long_name_pushes_nothing_out_of_view(anyone, pipeline):
    page = anyone.sign_in()
    for section in SECTIONS:
        anyone.press(link := page.get_by_label("Sections").get_by_role("link", name=section))
        expect(link).to_have_attribute("aria-current", "page")
        anyone.sees({"Pools": "local", "Policy": "Nothing is reserved."}.get(section, LONG))
        anyone.assert_all_in_view()
    for path in ("", "/jobs/61", "/jobs/62"):
        page.goto(f"/batches/{pipeline}{path}")
        anyone.sees("Used, of what was asked")
        anyone.assert_all_in_view()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {pipeline}.62 · {MARKUP}")
    assert page.locator("main script, main img").count() == 0


def test_the_share_tree_budgets_usage_and_estimates(person, cluster, pipeline):
    page = person.sign_in("/shares")
    expect(page.locator(".branch")).to_contain_text(["faculty", f"└ {LONG}", f"└ {LONG}"])
    page.goto("/projects")
    person.sees(re.compile(r"[1-9][\d.]* of 70,000 a month"))
    page.goto("/usage?until=2001-01-01")
    person.sees("Nothing ran in this time.")
    person.press(person.link("This week"))
    expect(page.locator("tfoot")).to_contain_text("Total")
    expect(page.get_by_label("From")).not_to_have_value("")
    expect(page.get_by_label("To", exact=True)).to_have_value("")

    cluster.cli("pool", "maintenance", "default", "--from=now", "--until=+1h", check=True)
    batch = cluster.admin.submit({"command": "true", "timeout": "1m"})
    for path, text in (("/jobs/1", "Estimated start"), ("", "Estimated finish")):
        page.goto(f"/batches/{batch}{path}")
        person.sees(text)
    cluster.admin.call("DELETE", "/pools/default/maintenance")


def test_a_gangs_members_each_have_their_log(person, cluster):
    cluster.admin.call("PUT", "/pools/pair", {})
    for name in ("left", "right"):
        cluster.start_worker("--gpus", "2", name=name, pool="pair")
    job = cluster.admin.run(command="echo I am $FAIRQ_NODE_RANK", nodes=2, gpus=1, pool="pair")
    page = person.sign_in(f"/batches/{job['batch_id']}/jobs/1")
    for text in ("left", "right", "GPUs busy"):
        person.sees(text)
    person.press(person.link("Log of node 1"))
    expect(page.get_by_role("log")).to_have_text("I am 1")


def test_searching_paging_and_going_back(person, cluster):
    batches = [cluster.admin.submit(name=f"Needle {n}") for n in range(55)]
    page = person.sign_in("/requests")
    person.press(person.link("Older"))
    person.type("User", "ADMIN ")
    page.keyboard.press("Enter")
    person.sees(f"Submit batch {batches[-1]}")
    person.press(person.link("Batches"))
    person.type("Name or id", "nEEDLE ")
    page.keyboard.press("Enter")
    person.sees("55 in all")
    expect(page.get_by_label("Name or id")).to_be_focused()
    (link := person.link(f"{batches[10]} · Needle 10")).scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    link.click()
    person.sees(f"Batch {batches[10]}")
    page.go_back()
    until(lambda: page.evaluate("scrollY") == place > 0)
    person.press(person.link("Next"))
    person.sees("page 2 of 2")
    missing = page.request.get("/nope", headers={"Accept": "text/html"})
    assert (missing.status, missing.headers["content-type"]) == (404, "text/html; charset=utf-8")


def test_a_session_has_its_users_rights_and_needs_the_csrf_token(person, cluster):
    alice, theirs = cluster.user("alice"), cluster.admin.submit()
    mine = alice.submit({"command": "true"}, held=True)
    page = person.sign_in("/users", alice.token)
    person.sees("Only an admin may do this")
    expect(person.button("Freeze…")).to_have_count(0)
    assert page.request.get(f"/api/v1/batches/{theirs}").status == 404
    cancel, csrf = f"/api/v1/batches/{mine}/cancel", page.request.get("/session").json()["csrf"]
    assert [
        page.request.post(cancel, headers={"Fairq-Csrf": sent}).status for sent in ("", csrf)
    ] == [403, 200]
    assert "default-src 'none'" in page.request.get("/").headers["content-security-policy"]
    assert Api(cluster.port, None).send("POST", "//session", {"token": alice.token}).status == 400

    [token] = cluster.admin.get("/users/alice/tokens")["tokens"]
    cluster.admin.call("DELETE", f"/users/alice/tokens/{token['id']}")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_it_works_under_a_proxys_path(person, cluster):
    def under_a_path(text):
        text = without_tls(text).replace("location / {", "location /lab/fairq/ {")
        return text.replace("http://fairq;", "http://fairq/;")

    start_nginx(cluster, port := free_port(), under_a_path)
    batch = cluster.admin.run(command="echo prefixed")["batch_id"]
    root, page, strays = f"http://127.0.0.1:{port}/lab/fairq", person.page, []

    def note(got):
        if got.status >= 400 or not got.url.startswith(root):
            strays.append(got.url)

    page.on("response", note)
    person.sign_in(f"{root}/batches/{batch}/jobs/1")
    expect(page.get_by_role("log")).to_have_text("prefixed")
    person.press(person.link(f"Batch {batch}"))
    for section in SECTIONS:
        person.assert_all_in_view()
        links = page.eval_on_selector_all("a", "all => all.map((link) => link.href)")
        assert [link for link in links if not link.startswith(f"{root}/")] == []
        person.press(link := page.get_by_label("Sections").get_by_role("link", name=section))
        expect(link).to_have_attribute("aria-current", "page")
    assert strays == []
