import pytest
from hailtop.batch import Backend
from hailtop.batch_client.client import BatchClient

# It runs the event loop, even for a backend that is closed. If the garbage collector calls it while
# Hail's copier holds the lock of its thread pool, the process deadlocks. The tests close their own.
del Backend.__del__


@pytest.fixture(scope="session")
def client():
    """Alice's, from nothing but the variables of `fairq hail-env`."""
    with BatchClient("lab") as made:
        yield made


@pytest.fixture
def batch(client):
    return client.create_batch()
