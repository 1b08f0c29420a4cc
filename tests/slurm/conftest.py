import pytest

from ..support.lab import Lab
from ..support.networks import private_network
from ..support.processes import Deployment


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    with private_network(), Deployment(directory, f"sqlite://{directory}/fairq.db") as deployment:
        yield Lab(deployment)
        deployment.assert_consistent()
