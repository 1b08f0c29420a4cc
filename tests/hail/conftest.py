import pytest
from hailtop.batch_client.client import BatchClient


@pytest.fixture(scope="session")
def client():
    """Alice's, from nothing but the variables of `fairq hail-env`."""
    with BatchClient("lab") as made:
        yield made


@pytest.fixture
def batch(client):
    return client.create_batch()
