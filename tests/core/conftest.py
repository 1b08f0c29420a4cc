import pytest

from ..support.scenario import Scenario


@pytest.fixture
def cluster():
    return Scenario()
