"""Single sign-on, against a real provider."""

import re
import time

import pytest
from playwright.sync_api import expect

from ..support.identity import CLIENT, IdentityProvider
from ..support.processes import FAIRQ, Deployment
from ..support.waiting import free_port, until

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with IdentityProvider(tmp_path_factory.mktemp("provider")) as made:
        yield made


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, provider):
    with Deployment(tmp_path_factory.mktemp("sign-on")) as made:
        groups = ("--oidc-group", "staff", "--oidc-project", "cn=bio,ou=labs=biology")
        made.start_server("--oidc-issuer", provider.url, *CLIENT, *groups)
        made.admin.call("PUT", "/projects/biology", {})
        yield made


def sign_on(person, subject, path="/"):
    page = person.page
    page.context.clear_cookies()
    page.goto(path)
    person.press(person.link("Use single sign-on"))
    page.locator("input[name=sub]").first.fill(subject)
    page.keyboard.press("Enter")
    page.locator(".sign-in .trouble, .me").wait_for()
    return page.locator(".sign-in .trouble, .me").inner_text()


def test_a_group_admits_people_and_gives_them_projects(anyone, cluster, provider):
    admin, name = cluster.admin, f"ann-{anyone.way}"
    provider.know(name, preferred_username=name, groups=["staff", "cn=bio,ou=labs"])
    assert sign_on(anyone, name, "/projects?name=bio") == name
    expect(anyone.page.locator("tbody tr")).to_have_text([re.compile(f"biology.*{name}")])
    provider.know(name, preferred_username="renamed", groups=["staff"])
    assert sign_on(anyone, name) == name
    assert admin.get("/projects/biology")["members"] == []
    provider.know(name, preferred_username=name, groups=["alumni"])
    assert "has no group that may use this cluster" in sign_on(anyone, name)


def test_no_one_takes_anothers_name(person, cluster, provider):
    cluster.user("ben")
    for subject, claims, said in (
        ("1", {"preferred_username": "admin"}, "a user admin, who is not tied"),
        ("2", {"preferred_username": "ben"}, f"fairq user set ben --subject '{provider.url}#2'"),
        ("4", {"email": "cy@lab.example", "email_verified": False}, "has not been verified"),
    ):
        provider.know(subject, groups="staff", **claims)
        assert said in sign_on(person, subject)
    cluster.cli("user", "set", "admin", "--subject", f"{provider.url}#1", check=True)
    provider.know("1", groups="staff")
    assert sign_on(person, "1") == "admin"


def test_whoever_was_cut_off_stays_out(person, cluster, provider):
    provider.know("hal", preferred_username="hal", groups=["staff"])
    assert sign_on(person, "hal") == "hal"
    cluster.cli("user", "disable", "hal", check=True)
    assert "hal is disabled" in sign_on(person, "hal")
    cluster.cli("user", "delete", "hal", check=True)
    for name in ("hal", "hal2"):
        provider.know("hal", preferred_username=name, groups=["staff"])
        assert "has been deleted" in sign_on(person, "hal")
    cluster.cli("user", "set", "hal", "--subject", f"{provider.url}#hal", check=True)
    assert sign_on(person, "hal") == "hal"


def test_names_as_providers_send_them(person, provider):
    for subject, (claims, name) in enumerate(
        (
            ({"preferred_username": "sean.o'brien@lab.example"}, "sean.o_brien@lab.example"),
            ({"email": "ann+hpc@lab.example", "email_verified": True}, "ann_hpc@lab.example"),
            ({"preferred_username": "j\u00fcrgen"}, "jurgen"),
            ({"preferred_username": "\u738b\u82b3"}, "user-[0-9a-f]{8}"),
            ({"unique_name": "LAB\\ida"}, "ida"),
        ),
        start=100,
    ):
        provider.know(str(subject), lies=claims, groups=["/staff"])
        assert re.fullmatch(name, sign_on(person, str(subject)))


def test_nested_roles_a_refusing_userinfo_and_too_many_groups(visit, provider, tmp_path):
    with Deployment(tmp_path) as cluster:
        flags = ("--oidc-group=*", "--oidc-project=bio=biology")
        cluster.start_server(
            "--oidc-issuer", provider.url, *CLIENT, *flags, "--oidc-groups-claim=realm_access.roles"
        )
        cluster.admin.call("PUT", "/projects/biology", {})
        person = visit(cluster.url)
        for lies, members in (
            ({"realm_access": {"roles": ["bio"]}}, ["jo"]),
            ({"_claim_names": {"realm_access.roles": "src1"}}, ["jo"]),
            ({"hasgroups": True}, ["jo"]),
            ({}, []),
        ):
            provider.know("jo", lies, refuses_userinfo=True)
            assert sign_on(person, "jo") == "jo"
            assert cluster.admin.get("/projects/biology")["members"] == members


@pytest.mark.parametrize(
    ("lies", "said"),
    [
        ({"iss": "https://other.example"}, "iss"),
        ({"aud": ["another client"]}, "aud"),
        ({"exp": int(time.time()) - 60}, "expired"),
        ({"nonce": "another"}, "nonce"),
        ({}, "bad_signature"),
    ],
)
def test_a_wrong_token_is_refused(person, cluster, provider, lies, said):
    provider.know("eve", lies, forged=not lies, groups=["staff"])
    assert re.search(f"not valid.*{said}", sign_on(person, "eve"))
    assert cluster.admin.send("GET", "/users/eve").status == 404


def test_a_return_counts_only_once_in_the_browser_that_left(visit, cluster, provider):
    provider.know("dan", groups=["staff"])
    ours, theirs = (visit(cluster.url).page.request for _ in range(2))
    theirs.get("/sso/start")
    resume = ours.post(ours.get("/sso/start").url, form={"sub": "dan"}, max_redirects=0)
    back = ours.get(resume.headers["location"], max_redirects=0).headers["location"]
    [cookie] = (c for c in ours.storage_state()["cookies"] if c["name"].endswith("sign_on"))
    cookie = {"Cookie": "{name}={value}".format(**cookie)}
    for browser, url, headers, user in (
        (theirs, back, {}, None),
        (theirs, back.replace("state=", "state=x"), cookie, None),
        (ours, back, {}, "dan"),
        (theirs, back, cookie, None),
    ):
        browser.get(url, headers=headers, max_redirects=0)
        assert browser.get("/session").json()["user"] == user


def test_a_terminal_signs_on_and_its_tokens_expire(person, cluster, provider):
    provider.know("fay", groups=["staff"])
    login = cluster.spawn(FAIRQ, "login", cluster.url, "--sso")
    said = until(lambda: re.search(r"code (\w+):\s+(\S+)\n", login.output.read_text()))
    assert sign_on(person, "fay", said[2]) == "fay"
    person.sees(said[1])
    person.press("Confirm", twice=True)
    assert (login.wait(60), "as fay, until" in login.output.read_text()) == (0, True)
    tokens = cluster.cli("token", "list", env=cluster.env).stdout
    assert re.search(rf"{said[1]} .* a terminal", tokens)
    assert "must end by" in cluster.cli("token", "create", "--expires=31d", env=cluster.env).stderr


def test_without_a_group_only_known_users_and_without_a_provider_only_tokens(
    visit, provider, tmp_path
):
    with Deployment(tmp_path) as cluster:
        cluster.start_server("--oidc-issuer", provider.url, "--oidc-client-id", "public")
        cluster.user("gus@lab.example", subject=f"{provider.url}#gus@lab.example")
        person = visit(cluster.url)
        assert "There is no user stranger" in sign_on(person, "stranger")
        assert sign_on(person, "gus@lab.example") == "gus@lab.example"
        for issuer, said in (
            (f"{provider.url}/", "mismatching_issuer"),
            (f"http://127.0.0.1:{free_port()}", "gives no answer"),
        ):
            cluster.server.kill()
            cluster.server.wait()
            cluster.start_server("--oidc-issuer", issuer, *CLIENT)
            person.page.context.clear_cookies()
            person.page.goto("/sso/start")
            person.sees(said)
        person.sign_in()
