import gc
import re

import pytest
from hypothesis import HealthCheck, settings

from fairq.db import sqlite

from .support import mariadb
from .support.processes import Deployment
from .support.programs import require
from .support.turns import open_rig

# Each full collection would go through all the tests, and all that they import.
gc.set_threshold(50_000, 20, 20)
settings.register_profile(
    "fairq", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("fairq")


# Slow repeats of tests that also run in another setting. They wait for `make test-thorough`.
SLOW_REPEATS = (
    r"test_schemathesis_finds_no_fault\[sqlite",
    r"test_every_route_checks_its_caller\[mysql",
    r"test_jobs_that_wait_in_every_way_finish_right\[(sqlite-0.1.0|mysql)",
    r"test_nothing_migrates_while_jobs_would_be_stranded\[mysql",
    r"test_a_stream_of_short_jobs_runs_each_once\[sqlite-plain",
    r"test_a_backup_under_load_restores_into_the_other_database\[mysql",
    r"test_killing_the_server_reruns_nothing_and_loses_nothing\[mysql",
    r"test_none_is_lost_or_run_twice_when_the_server_dies\[mysql",
    r"dashboard/test_(pages|loading|logs).*-keyboard",
    r"test_a_group_admits_people_and_gives_them_projects.*-keyboard",
    r"test_jobs_of_every_kind_go_on\[sqlite-3",
    r"test_a_lone_srun_that_is_ended_leaves_nothing_and_is_no_success\[2",
    r"tests/api/.*\[oracle",
    r"test_a_resume_equals_a_fresh_run.*\[sqlite-([5-9]|1\d)\]",
    r"test_batches_that_fail_everywhere_set_none_aside\[sqlite-301",
    r"test_cancelling_100000_jobs_holds_up_no_one\[mysql",
    r"test_a_job_over_its_memory_fails_alone\[\['--runtime",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The slowest go first, so that no core is left with them at the end."""
    is_repeat = re.compile("|".join(SLOW_REPEATS)).search
    for item in (item for item in items if is_repeat(item.nodeid)):
        item.add_marker(pytest.mark.thorough)
    first = ("slurm", "release", "server", "providers", "dashboard", "worker")
    places = {folder: place for place, folder in enumerate(first)}
    items.sort(key=lambda item: places.get(item.path.parent.name, len(first)))


def pytest_collection_finish():
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", ())]
    for reason in sorted(set(reasons)):
        message = f"{reasons.count(reason)} TESTS DID NOT RUN. {reason}"
        terminalreporter.write_sep("!", message, red=True, bold=True)


@pytest.fixture(scope="session")
def mariadb_server():
    require("mariadbd", "mariadb-install-db")
    with mariadb.MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def oracle_server():
    require(mariadb.MySQL._SERVER)
    with mariadb.MySQL() as server:
        yield server


@pytest.fixture(scope="session")
def new_database(tmp_path_factory, request):
    # Or each of some hundred databases would hold room back on the disk.
    sqlite.MOST_RESERVE_BYTES = 2**16

    def make(kind):
        if kind != "sqlite":
            server = {"mysql": "mariadb_server", "oracle": "oracle_server"}[kind]
            return request.getfixturevalue(server).new_database()
        return f"sqlite://{tmp_path_factory.mktemp('db')}/fairq.db"

    return make


def pytest_generate_tests(metafunc):
    """Whatever uses a database runs on each kind. `make test` takes MariaDB (`mysql`) only where
    the database matters most. `test-services` has it, and MySQL itself (`oracle`), for the tests
    whose SQL is their own; `test-thorough` has the rest."""
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "db_kind" not in metafunc.fixturenames:
        return
    has_own_sql = metafunc.definition.path.parent.name in ("api", "db")
    later = pytest.mark.services if has_own_sql else pytest.mark.thorough
    on_every = "every_database" in marks
    matters = (
        "rig" in metafunc.fixturenames or "both_databases" in marks or (on_every and has_own_sql)
    )
    kinds = ["sqlite"]
    if "sqlite_only" not in marks:
        kinds.append(pytest.param("mysql", marks=() if matters else later))
    if on_every:
        kinds.append(pytest.param("oracle", marks=later))
    metafunc.parametrize("db_kind", kinds, scope="module")


@pytest.fixture
def db_url(db_kind, new_database, request):
    if db_kind == "mysql" and "rig" in request.fixturenames:
        return request.getfixturevalue("mariadb_server").emptied_database()
    return new_database(db_kind)


@pytest.fixture
async def rig(db_url):
    async with open_rig(db_url) as opened:
        yield opened


@pytest.fixture
def deployment(tmp_path, db_url):
    """Nothing runs in it yet."""
    with Deployment(tmp_path, db_url) as made:
        yield made


@pytest.fixture(scope="module")
def shared(tmp_path_factory, db_kind, new_database):
    """A server and an 8-core worker for a whole module."""
    with Deployment(tmp_path_factory.mktemp("shared"), new_database(db_kind)) as made:
        flags = ("--memory", "16Gi", "--log-cap", "4Mi")
        made.worker = made.start_server().start_worker(*flags, name="w")
        yield made
        made.assert_consistent()
