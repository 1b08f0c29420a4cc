import pytest

from ..support.networks import private_network
from ..support.programs import require
from .guest import Guest, make_disk


@pytest.fixture(scope="session")
def disk(tmp_path_factory):
    require("qemu-system-x86_64", "nbdkit", "ssh", "mke2fs", root=True)
    make_disk(path := tmp_path_factory.mktemp("disk") / "disk")
    yield path
    path.unlink()


@pytest.fixture(scope="module")
def network():
    with private_network():
        yield


@pytest.fixture(scope="module")
def guest(disk, network, tmp_path_factory):
    with Guest(tmp_path_factory.mktemp("guest"), disk) as made:
        yield made.boot()
