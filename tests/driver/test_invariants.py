"""A few seeds of the simulation, on each database. `make check` runs hundreds."""

import pytest

from ..simulation.seeds import live

pytestmark = pytest.mark.both_databases


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.thorough) for n in (1, 2))]
)
async def test_every_check_holds_and_a_seed_always_goes_the_same_way(seed, db_url, new_database):
    endings = await live(seed, db_url)
    assert endings
    assert endings == await live(seed, new_database("sqlite"))
