"""Billing projects, and who may do what."""

import pytest
from calls import call, client_of, finish, raw_batch, refused, run, shell


@pytest.fixture(scope="module")
def admin():
    with client_of("admin") as made:
        yield made


def test_who_may_see_and_change_a_batch(batch):
    run(batch)
    path, update = f"/batches/{batch.id}", {"token": "t", "n_jobs": 1}
    users = ("bob", "eve", "admin", "nobody")
    assert [call("GET", path, user=user)[0] for user in users] == [200, 404, 404, 401]
    assert call("POST", f"{path}/updates/create", update, user="bob")[0] == 404
    assert [call("DELETE", path, user=user)[0] for user in ("eve", "bob", "bob")] == [404, 200, 404]
    assert call("POST", "/billing_projects/mine/create")[0] == 401
    assert call("GET", "/userinfo")[1]["username"] == "alice"


def test_the_life_of_a_billing_project(admin):
    with client_of("eve", "trial") as eve:
        with refused(403, "Unknown"):
            eve.create_batch().submit()
        with refused(404):
            admin.close_billing_project("trial")
        for _ in range(2):
            assert admin.create_billing_project("trial") == "trial"
            assert admin.add_user("eve", "trial") == {"billing_project": "trial", "user": "eve"}
        with refused(403):
            admin.add_user("nobody", "trial")
        with refused(403):
            eve.get_billing_project("lab")
        assert [p["billing_project"] for p in eve.list_billing_projects()] == ["default", "trial"]

        batch = eve.create_batch()
        shell(batch, "sleep 600")
        batch.submit()
        for early in (admin.close_billing_project, admin.delete_billing_project):
            with refused(403):
                early("trial")
        for bad in (-1, "foo"):
            with refused(400):
                admin.edit_billing_limit("trial", bad)
        assert admin.edit_billing_limit("trial", 0.2) == {"billing_project": "trial", "limit": 0.2}
        status, project = finish(batch), eve.get_billing_project("trial")
        assert (status["state"], project["users"]) == ("cancelled", ["eve"])
        assert project["accrued_cost"] == pytest.approx(status["cost"])
        assert (
            call("GET", "/billing_breakdown", user="eve")[1][0]["cost"] == project["accrued_cost"]
        )
        with refused(403, "has exceeded the budget"):
            (later := eve.create_batch()).submit()
        admin.edit_billing_limit("trial", None)
        later.submit()

        for _ in range(2):
            admin.close_billing_project("trial")
        for change in (
            eve.create_batch().submit,
            lambda: admin.remove_user("eve", "trial"),
            lambda: admin.edit_billing_limit("trial", 1),
        ):
            with refused(403, "closed"):
                change()
        with refused(403, "everyone"):
            admin.remove_user("eve", "default")
        admin.reopen_billing_project("trial")
        admin.remove_user("eve", "trial")
        assert admin.get_billing_project("trial")["users"] == []
    admin.close_billing_project("trial")
    for _ in range(2):
        admin.delete_billing_project("trial")
    with refused(403):
        admin.reopen_billing_project("trial")
    assert "trial" not in [project["billing_project"] for project in admin.list_billing_projects()]


def test_a_refusal_by_admission_does_not_stay_with_the_token():
    batch = raw_batch(billing_project="default")
    for is_required, expected in ((True, 403), (False, 200)):
        call("PUT", "/api/v1/users/bob", {"require_project": is_required}, user="admin")
        assert call("POST", "/batches/create", batch, user="bob")[0] == expected
