"""The dashboard, in a real browser."""

import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from ..support.processes import ADMIN_TOKEN, Api, Deployment
from ..support.programs import program, require
from ..support.proxies import start_nginx, without_tls
from ..support.waiting import free_port, until

pytestmark = pytest.mark.services

QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
PAGES = ["/", "/batches", "/jobs", "/pools", "/users", "/usage", "/requests"]
MARKUP = "<script>alert(1)</script><img src=x>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("dashboard")) as made:
        made.start_server("--cores", 8, "--trust-users", command="up")
        until(lambda: " joined " in made.server.output.read_text())
        yield made


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser, cluster):
    """Any error in its console, or request to another host, fails the test."""
    context = browser.new_context(base_url=cluster.url)
    page, errors = context.new_page(), []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on(
        "request", lambda request: request.url.startswith(cluster.url) or errors.append(request)
    )
    page.on(
        "dialog",
        lambda dialog: dialog.accept() if dialog.type == "confirm" else errors.append(dialog),
    )
    yield page
    context.close()
    assert errors == []


def sign_in(page, path="/", token=ADMIN_TOKEN):
    page.goto(path)
    page.get_by_label("Your token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()


def test_the_link_of_up_signs_in_once_and_empty_pages_say_what_to_do(page, cluster):
    link = re.search(r"open (\S+)", cluster.server.output.read_text())[1]
    page.goto(link)
    expect(page.get_by_text("Nothing has run here lately.")).to_be_visible()
    assert page.url == f"{cluster.url}/"
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict")
    assert page.request.post("/session", data={"code": link.partition("=")[2]}).status == 401
    page.get_by_role("link", name="Batches").click()
    expect(page.get_by_text("fairq submit --count")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    page.reload()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_watching_a_batch_and_its_log_to_the_end(page, cluster, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    talk = rf"printf '\033[31mred\033[0m \377 <b>x</b>\033]\n1%%\r99%%\n'; cat {gate}"
    batch = cluster.admin.submit(
        {"command": talk, "name": MARKUP, "group": "<i>", "attributes": {MARKUP: MARKUP}},
        {"command": "exit $(( FAIRQ_RANK == 70 ? 3 : 0 ))", "count": 100},
        name=MARKUP,
    )
    sign_in(page, f"/batches/{batch}")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Batch {batch} · {MARKUP}")
    expect(page.get_by_text("100 of 101")).to_be_visible()
    page.get_by_role(
        "link", name=f"{batch}.72"
    ).click()  # The one failure, from past the first page.
    expect(page.get_by_role("cell", name="exit 3")).to_be_visible()
    page.go_back()
    page.get_by_role("link", name=f"{batch}.1", exact=True).click()
    log = page.get_by_role("log")
    expect(log).to_have_text("red \ufffd <b>x</b>\n99%\n")
    expect(log.locator(".ansi1")).to_have_text("red")
    gate.write_text("the end")
    expect(log).to_contain_text("the end")
    assert page.locator("main script, main img, main pre b").count() == 0
    page.go_back()
    expect(page.get_by_text("101 of 101")).to_be_visible()
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("page 2 of 3")).to_be_visible()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("link", name=f"batch {batch}")).to_be_visible()


def test_searching_keeps_the_focus_and_follows_the_address(page, cluster):
    cluster.admin.submit(name="needle")
    sign_in(page, "/usage?by=")
    expect(page.get_by_text("Loading…")).to_have_count(0)
    page.get_by_role("link", name="Batches").click()
    (box := page.get_by_label("Name")).fill("eedl")
    box.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(box).to_be_focused()
    page.go_back()
    expect(box).to_have_value("")
    missing = page.request.get("/nope", headers={"Accept": "text/html"})
    assert (missing.status, missing.headers["content-type"]) == (404, "text/html; charset=utf-8")


def test_a_log_of_100_megabytes_is_read_a_window_at_a_time(page, cluster):
    batch = cluster.admin.submit({"command": "echo first; yes line | head -c 100M; echo last"})
    cluster.admin.wait(batch)
    sign_in(page, f"/batches/{batch}/jobs/1")
    log = page.get_by_role("log")
    expect(log).to_contain_text("last")
    assert len(log.text_content()) < 200_000
    page.get_by_role("link", name="Start", exact=True).click()
    expect(log).to_contain_text("first")


def test_cancel_freeze_unfreeze_and_drain(page, cluster):
    batch = cluster.admin.submit({"command": "sleep 600"})
    sign_in(page, f"/batches/{batch}")
    page.get_by_role("button", name="Cancel batch").click()
    expect(page.locator(".facts .state")).to_have_text("Cancelled")

    page.get_by_role("button", name="Freeze…").press("Enter")
    page.keyboard.type(f"{MARKUP}\n")
    banner = page.get_by_role("status")
    expect(banner).to_contain_text("Frozen by admin")
    expect(page.locator("main")).to_be_focused()
    held = cluster.admin.submit({"command": "true"})
    page.set_viewport_size({"width": 375, "height": 700})
    for path in (*PAGES, f"/batches/{held}", f"/batches/{held}/jobs/1"):
        page.goto(path)
        expect(banner).to_contain_text(MARKUP)
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert page.locator("html").bounding_box()["width"] == 375
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
    expect(page.get_by_text("Waiting (frozen)")).to_be_visible()
    page.get_by_role("button", name="Unfreeze").click()
    expect(page.locator(".facts .state")).to_have_text("Success")

    page.goto("/pools")
    for action, state in (("Drain", "Draining"), ("Undrain", "Active")):
        page.get_by_role("button", name=f"{action} local", exact=True).click()
        expect(page.locator(".state")).to_have_text(state)


def test_a_session_has_its_users_rights_and_needs_the_csrf_token(page, cluster):
    alice, theirs = cluster.user("alice"), cluster.admin.submit()
    mine = alice.submit({"command": "sleep 600"})
    sign_in(page, token=alice.token)
    expect(page.get_by_role("link", name="alice")).to_be_visible()
    expect(page.get_by_role("button", name="Freeze…")).to_have_count(0)
    assert page.request.get(f"/api/v1/batches/{theirs}").status == 404
    cancel, csrf = f"/api/v1/batches/{mine}/cancel", page.request.get("/session").json()["csrf"]
    assert [
        page.request.post(cancel, headers={"Fairq-Csrf": sent}).status for sent in ("", csrf)
    ] == [403, 200]
    assert "default-src 'none'" in page.request.get("/").headers["content-security-policy"]
    assert Api(cluster.port, None).send("POST", "//session", {"token": alice.token}).status == 400

    page.close()
    [token] = cluster.admin.get("/users/alice/tokens")["tokens"]
    cluster.admin.call("DELETE", f"/users/alice/tokens/{token['id']}")
    assert page.context.request.get("/api/v1/me").status == 401


def test_estimates_maintenance_and_a_projects_place_are_shown(page, cluster):
    admin = cluster.admin
    admin.call("PUT", "/projects/faculty", {"budget": 7, "budget_period": "month"})
    admin.call("PUT", "/projects/group", {"parent": "faculty"})
    window = ("--from=now", "--until=+1h", f"--reason={MARKUP}")
    cluster.cli("pool", "maintenance", "default", *window, check=True)
    batch = admin.submit({"command": "true", "timeout": "1m"})
    sign_in(page, f"/batches/{batch}/jobs/1")
    for path, text in (
        (f"/batches/{batch}/jobs/1", "Estimated start"),
        (f"/batches/{batch}", "Estimated finish"),
        ("/pools", MARKUP),
        ("/users", "7 a month"),
    ):
        page.goto(path)
        expect(page.get_by_text(text)).to_be_visible()
    admin.call("DELETE", "/pools/default/maintenance")
    admin.wait(batch)


def test_a_batch_shows_which_sample_failed_and_what_it_was_retried_as(page, cluster):
    step = {"name": "align", "command": "false", "attributes": {"row": "007"}}
    cluster.admin.wait(batch := cluster.admin.submit(step))
    again = cluster.admin.call("POST", f"/batches/{batch}/retry")["id"]
    sign_in(page, f"/batches/{batch}")
    expect(page.get_by_role("row", name="align (007) Failed")).to_be_visible()
    page.get_by_role("link", name=f"batch {again}").click()
    expect(page.get_by_role("heading", name=f"Batch {again}")).to_be_visible()


def test_it_works_under_a_proxys_path(browser, cluster):
    def under_a_path(text):
        text = without_tls(text).replace("location / {", "location /lab/fairq/ {")
        return text.replace("http://fairq;", "http://fairq/;")

    start_nginx(cluster, port := free_port(), under_a_path)
    batch, root = (
        cluster.admin.run(command="echo prefixed")["batch_id"],
        f"http://127.0.0.1:{port}/lab/fairq",
    )
    with browser.new_context() as context:
        page, strays = context.new_page(), []
        page.on("response", lambda answer: answer.ok or strays.append(answer.url))
        sign_in(page, f"{root}/batches/{batch}/jobs/1")
        expect(page.locator("main")).to_contain_text("prefixed")
        for section in ("Batches", "Jobs", "Pools", "Users", "Usage", "Requests", "Overview"):
            links = page.eval_on_selector_all("a", "all => all.map((link) => link.href)")
            assert [link for link in links if not link.startswith(f"{root}/")] == []
            (link := page.locator("nav").get_by_role("link", name=section)).click()
            expect(link).to_have_attribute("aria-current", "page")
        assert strays == []
