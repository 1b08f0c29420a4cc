"""Changing things in the dashboard: once, from the present values, with an answer in view."""

import signal

import pytest
from playwright.sync_api import expect

from ..support.processes import Api
from ..support.waiting import until
from .browsing import MARKUP

pytestmark = pytest.mark.services


def test_a_project_keeps_what_is_not_touched_and_loses_what_is_cleared(anyone, cluster):
    admin, name = cluster.admin, f"lab-{anyone.way}"
    for user in ("ann", "ben", "cy", "di"):
        admin.call("PUT", f"/users/{user}", {})
    path, edit = f"/projects/{name}", f"Edit project {name}"
    page = anyone.sign_in("/projects")
    anyone.submit("Add project…", "Add", Name=name, Members="ann, ben", Budget="5", Most_cores="8")
    anyone.sees("0 of 5")
    anyone.press(edit)
    expect(page.get_by_label("Members")).to_have_value("ann, ben")
    admin.call("PUT", path, {"add_members": ["di"], "weight": 3})  # Another admin, meanwhile.
    for label, text in (("Members", "ann,nobody"), ("Budget", ""), ("Most cores", " ")):
        anyone.type(label, text)
    anyone.press("Save")
    expect(refusal := anyone.dialog.get_by_role("alert")).to_contain_text(
        "Members: there is no user"
    )
    expect(page.get_by_label("Members")).to_be_focused()
    expect(refusal).to_be_in_viewport()
    anyone.type("Members", "ann cy,")
    anyone.press("Save")
    expect(page.get_by_text("Saved. No longer in it: ben.")).to_be_in_viewport()
    expect(anyone.button(edit)).to_be_focused()
    saved = [*map(admin.get(path).get, ("members", "weight", "budget", "max_cores"))]
    assert saved == [["ann", "di", "cy"], 3, None, None]

    anyone.submit("Add project…", "Add", Name=name, Members="ben")
    anyone.sees(f"There is a project {name} already")
    anyone.press("Not now")
    anyone.submit(f"Delete project {name}", "Delete")
    expect(anyone.button(edit)).to_have_count(0)
    assert admin.send("GET", path).status == 404


def test_twice_is_once(anyone, cluster):
    admin = cluster.admin
    admin.wait(batch := admin.submit({"command": "false"}))
    page = anyone.sign_in(f"/batches/{batch}")
    anyone.submit("Retry…", "Retry", twice=True, Timeout="7m")
    anyone.sees(f"Batch {batch + 1}")
    assert admin.job(batch + 1)["spec"]["timeout"] == 420

    page.goto("/pools")
    anyone.press("Drain local", twice=True)
    expect(anyone.button("Undrain local")).to_be_enabled()
    expect(page.locator(".state")).to_have_text("Draining")
    anyone.press("Undrain local")
    expect(page.locator(".state")).to_have_text("Active")
    page.goto("/requests")
    told = ["Undrain the instance local", "Drain the instance local", f"Submit batch {batch + 1}"]
    expect(page.locator("tbody td:first-child").nth(3)).to_have_text(f"Submit batch {batch}")
    assert page.locator("tbody td:first-child").all_inner_texts()[:3] == told


def test_people_make_and_revoke_their_own_tokens(anyone, cluster):
    user = cluster.user(name := f"tim-{anyone.way}")
    page = anyone.sign_in(token=user.token)
    anyone.press(anyone.link(f"{name}: your tokens"))
    anyone.press("New token…")
    anyone.type("What it is for", MARKUP)
    anyone.type("Expires after", "1d")
    anyone.press("Make it", twice=True)
    made = Api(cluster.port, page.get_by_label("The new token").input_value())
    anyone.press("Done")
    _, new = user.get(f"/users/{name}/tokens")["tokens"]
    assert (new["label"], new["expires_at"]) == (MARKUP, made.get("/me")["expires_at"])
    anyone.submit(f"Revoke {new['id']}", "Revoke")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert made.send("GET", "/me").status == 401


def test_a_stray_click_does_not_close_a_token_that_is_shown_only_once(person, cluster):
    page = person.sign_in(token=cluster.user("tess").token)
    person.press(person.link("tess: your tokens"))
    page.evaluate("""new MutationObserver((_, observer) => {
        const button = document.querySelector("dialog > .buttons > button");
        if (!button) return;
        observer.disconnect();
        button.click();
    }).observe(document.body, { childList: true, subtree: true })""")
    person.submit("New token…", "Make it")
    expect(person.button("Done")).to_be_enabled()
    assert Api(cluster.port, page.get_by_label("The new token").input_value()).get("/me")


def test_an_admin_runs_users_and_pools(person, cluster):
    admin, page = cluster.admin, person.sign_in("/users")
    person.submit("Add user…", "Add", Name="una", Most_GPUs="2")
    person.press("Edit user una")
    page.get_by_role("checkbox", name="Admin").check()
    person.type("Most GPUs", "")
    person.press("Save")
    person.sees("Saved.")
    assert [*map(admin.get("/users/una").get, ("admin", "max_gpus"))] == [True, None]
    person.submit("Delete user una", "Delete")
    expect(person.link("una")).to_have_count(0)

    person.press(person.link("Pools"))
    person.submit("Add pool…", "Add", Name="cloud", Provider="{kind: local}")
    person.sees("Provider: ")
    failing = '"create": ["sh", "-c", "echo no quota >&2; false"], "list": ["true"]'
    person.type("Provider", f'{{"kind": "command", {failing}, "delete": ["true"]}}')
    person.type("Fewest instances", "1")
    person.press("Add")
    for section in ("Overview", "Pools"):
        person.press(person.link(section))
        person.sees("no quota")
    person.press("Drain pool cloud")
    person.sees("Pool cloud is drained")
    window = {"From": "2090-01-02T08:00", "Until": "2090-01-02T12:00", "Reason": MARKUP}
    person.submit("Maintenance of pool cloud", "Plan it", **window)
    person.sees(MARKUP)
    person.submit("Call off maintenance-1", "Call off")
    expect(page.get_by_text(MARKUP)).to_have_count(0)
    person.press(person.link("Tokens of pool cloud"))
    person.submit("New token…", "Make it")
    person.press("Done")
    assert len(admin.get("/pools/cloud/tokens")["tokens"]) == 1
    page.go_back()
    person.submit("Delete pool cloud", "Delete")
    expect(page.get_by_role("heading", name="cloud", exact=True)).to_have_count(0)


def test_hold_release_cancel_and_freeze(anyone, cluster, tmp_path):
    stubborn = f"trap '' TERM; echo; until [ -e {tmp_path}/go ]; do sleep 0.1; done; false"
    batch = cluster.admin.submit({"command": stubborn}, held=True)
    page = anyone.sign_in(f"/batches/{batch}")
    anyone.submit("Freeze…", "Freeze", Reason=MARKUP)
    expect(page.locator(".frozen")).to_contain_text(MARKUP)
    expect(page.locator("main")).to_be_focused()
    expect(state := page.locator(".facts .state")).to_have_text("Held")
    anyone.press("Release")
    anyone.sees("Nothing runs (frozen)")
    anyone.press("Unfreeze")
    until(lambda: cluster.admin.log(batch))
    anyone.submit("Cancel batch…", "Cancel batch")
    expect(state).to_have_text("Cancelling")
    anyone.press(anyone.link(f"{batch}.1"))
    expect(state).to_have_text("Stopping")
    (tmp_path / "go").touch()
    expect(state).to_have_text("Cancelled")


def test_a_lost_answer_is_asked_for_again_and_makes_no_second_token(person, cluster):
    user, lost = cluster.user("lou"), []

    def lose_the_first_two(route):
        if route.request.method != "POST" or len(lost) == 2:
            return route.fallback()
        lost.append(route.fetch(post_data="{}").json()["token"])  # Firefox tells us no body.
        return route.abort() if len(lost) == 1 else route.fulfill(status=502, body="<html>")

    page = person.sign_in("/tokens", user.token)
    page.route("**/tokens", lose_the_first_two)
    person.submit("New token…", "Make it")
    assert [page.get_by_label("The new token").input_value()] * 2 == lost
    assert len(user.get("/users/lou/tokens")["tokens"]) == 2


def test_a_freeze_that_is_dismissed_or_given_up_never_happens(person, cluster):
    page, admin, held = person.sign_in(), cluster.admin, []
    person.sees("Pool default")
    cluster.server.send_signal(signal.SIGSTOP)
    try:
        person.submit("Freeze…", "Freeze")
        person.press("Not now")
        person.sees("Not live")
    finally:
        cluster.server.send_signal(signal.SIGCONT)
    expect(page.get_by_text("Not live")).to_have_count(0)
    assert not admin.get("/freeze")["frozen"]

    # Now it hangs on the way, and arrives when the page has given it up.
    page.route(
        "**/freeze", lambda r: held.append(r.request) if r.request.method == "PUT" else r.fallback()
    )
    person.submit("Freeze…", "Freeze")
    expect(person.button("Not now")).to_be_disabled()
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(person.dialog).to_contain_text("No answer came")
    headers = {name: held[0].headers[name] for name in ("fairq-deadline", "idempotency-key")}
    late = admin.send("PUT", "/freeze", {"frozen": True}, headers)
    assert (late.json["code"], admin.get("/freeze")["frozen"]) == ("expired", False)
    page.unroute("**/freeze")
    person.press(person.button("Freeze", person.dialog))
    person.press("Unfreeze")
    expect(page.locator(".frozen")).to_have_count(0)


def test_two_tabs_agree(person, cluster):
    first = person.page
    first.goto("/pools")
    person.page = second = first.context.new_page()
    person.sign_in("/pools")
    expect(first.get_by_role("heading", name="Pools")).to_be_visible()
    # A new session, of which the first tab has not been told.
    assert second.request.post("/session", data={"token": cluster.admin.token}).ok
    person.page = first
    person.press("Drain local")
    second.get_by_role("button", name="Undrain local").click()
    expect(person.button("Drain local")).to_be_visible()
    second.get_by_role("button", name="Sign out").click()
    expect(first.get_by_role("heading", name="Sign in")).to_be_visible()


def test_a_schedule_is_paused_changed_and_deleted(person, cluster):
    user = cluster.user("sam")
    user.call(
        "PUT", "/schedules/yearly", {"cron": "@yearly", "batch": {"jobs": [{"command": "x"}]}}
    )
    person.sign_in("/schedules")
    person.press("Pause yearly")
    person.sees("paused")
    person.submit("Edit yearly", "Save", Time_zone="Asia/Tokyo")
    person.sees("Asia/Tokyo")
    person.press("Resume yearly")
    expect(person.button("Pause yearly")).to_be_visible()
    assert user.get("/schedules/yearly")["next_firing"].endswith("-12-31T15:00:00.000Z")
    person.submit("Delete schedule yearly", "Delete")
    person.sees("There are no schedules.")


def test_every_field_shows_what_is_set_and_sends_only_a_change(person, cluster):
    admin, page = cluster.admin, person.sign_in()
    admin.call("PUT", "/users/vic", {"require_project": True, "max_storage": "1Gi", "max_gpus": 0})
    admin.call(
        "PUT", "/projects/kept", {"budget": 0, "budget_period": "month", "on_budget": "hold"}
    )
    pool = {"network": "none", "rollout": "blue-green", "users": [], "resources": {"licence": 2}}
    admin.call("PUT", "/pools/kept", pool)
    for kind, name in (("user", "vic"), ("pool", "kept"), ("project", "kept")):
        page.goto(f"/{kind}s")
        person.submit(f"Edit {kind} {name}", "Save")
        person.sees("Nothing was changed.")
    person.press("Edit project kept")
    expect(page.get_by_label("Budget period")).to_have_value("month")
    page.get_by_label("When it is spent").select_option("cancel")
    person.press("Save")
    person.sees("Saved.")
    assert admin.get("/requests")["requests"][0]["parameters"]["patch"] == {"on_budget": "cancel"}

    page.route("**/api/v1/projects", lambda route: None)  # So that its row stays.
    person.press("Edit project kept")
    admin.call("DELETE", "/projects/kept")
    person.type("Weight", "2")
    person.press("Save")
    person.sees("There is no project kept.")
