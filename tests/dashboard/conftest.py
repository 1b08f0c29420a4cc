import pytest
from playwright.sync_api import sync_playwright

from ..support.processes import Deployment
from ..support.programs import program, require
from ..support.waiting import until
from .browsing import SCREENS, Person

QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("dashboard")) as made:
        made.start_server("--cores", 8, "--trust-users", "--kill-grace", "10m", command="up")
        until(lambda: " joined " in made.server.output.read_text())
        yield made


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def visit(browser):
    """Any error of a script or of the content policy fails the test."""
    contexts, errors = [], []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    def visit(url, way="laptop"):
        contexts.append(context := browser.new_context(base_url=url, **SCREENS[way]))
        context.on("console", note)
        context.on("weberror", lambda failure: errors.append(failure.error))
        context.on("dialog", errors.append)
        return Person(context.new_page(), way)

    yield visit
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def person(visit, cluster):
    return visit(cluster.url)


# `person` is at a laptop too, so CI leaves that one out.
@pytest.fixture(params=[pytest.param("laptop", marks=pytest.mark.thorough), "phone", "keyboard"])
def anyone(request, visit, cluster):
    return visit(cluster.url, request.param)
