import pytest
from playwright.sync_api import sync_playwright

from ..support.processes import Deployment
from ..support.programs import program, require
from ..support.waiting import until
from .browsing import SCREENS, Person

FIREFOX, thorough = "firefox-esr", pytest.mark.thorough
# All but loopback goes to a proxy that is not there.
QUIET_FIREFOX = {"network.proxy.type": 1, "network.proxy.failover_direct": False}
QUIET_FIREFOX |= {"network.proxy.allow_bypass": False, "network.dns.disablePrefetch": True}
for scheme in ("http", "ssl"):
    QUIET_FIREFOX |= {f"network.proxy.{scheme}": "127.0.0.1", f"network.proxy.{scheme}_port": 9}
QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, browser):
    """Each browser starts with an empty one."""
    with Deployment(tmp_path_factory.mktemp("dashboard")) as made:
        made.start_server("--cores", 8, "--trust-users", "--kill-grace", "10m", command="up")
        until(lambda: " joined " in made.server.output.read_text())
        yield made


@pytest.fixture(scope="module", params=["chromium", pytest.param(FIREFOX, marks=thorough)])
def browser(request):
    require(request.param)
    with sync_playwright() as playwright:
        path = program(request.param)
        if request.param == FIREFOX:  # This channel drives it as it comes, by WebDriver BiDi.
            yield playwright.firefox.launch(
                channel="moz-firefox", executable_path=path, firefox_user_prefs=QUIET_FIREFOX
            )
        else:
            yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def visit(browser):
    """Any error of a script or of the content policy fails the test."""
    contexts, errors = [], []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    def visit(url, way="laptop", **more):
        contexts.append(context := browser.new_context(base_url=url, **SCREENS[way], **more))
        context.on("console", note)
        context.on("weberror", lambda failure: errors.append(failure.error))
        context.on("dialog", lambda dialog: errors.append(dialog))
        return Person(context.new_page(), way)

    yield visit
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def person(visit, cluster):
    return visit(cluster.url)


# `person` is at a laptop too, so CI leaves that one out.
@pytest.fixture(params=[pytest.param("laptop", marks=thorough), "phone", "keyboard"])
def anyone(request, visit, cluster):
    return visit(cluster.url, request.param)
