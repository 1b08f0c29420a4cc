import pytest
from hypothesis import HealthCheck, settings

from .support import mariadb
from .support.processes import Deployment
from .support.programs import require
from .support.turns import open_rig

settings.register_profile(
    "fairq", deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.load_profile("fairq")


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
    def make(kind):
        if kind != "sqlite":
            server = {"mysql": "mariadb_server", "oracle": "oracle_server"}[kind]
            return request.getfixturevalue(server).new_database()
        return f"sqlite://{tmp_path_factory.mktemp('db')}/fairq.db"

    return make


@pytest.fixture(scope="module", params=["sqlite", "mysql"])
def db_kind(request):
    return request.param


EVERY_DATABASE = ["sqlite", "mysql", pytest.param("oracle", marks=pytest.mark.services)]
"""`mysql` is MariaDB, and `oracle` is MySQL itself."""


@pytest.fixture
def db_url(db_kind, new_database):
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
        made.start_server().start_worker("--memory", "16Gi", "--log-cap", "4Mi", name="w")
        yield made
        made.assert_consistent()
