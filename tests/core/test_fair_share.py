import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairq.core.accounting.allocation import Claim, water_fill
from fairq.core.shares.heap import IndexedHeap

DROP = 1 / 64

claims = st.dictionaries(
    st.text("abcdef", min_size=1, max_size=1),
    st.builds(Claim, st.integers(0, 10), st.integers(0, 20), st.sampled_from([0.5, 1, 2, 5])),
)


def drop_by_drop(capacity, claims):
    held = {key: claim.held for key, claim in claims.items()}
    while sum(held.values()) < capacity:
        thirsty = [key for key, claim in claims.items() if held[key] < claim.held + claim.wanted]
        if not thirsty:
            break
        held[min(thirsty, key=lambda key: held[key] / claims[key].weight)] += DROP
    return held


@given(st.integers(0, 60), claims)
def test_water_filling_matches_pouring_drop_by_drop(capacity, claims):
    assert water_fill(capacity, claims) == pytest.approx(
        drop_by_drop(capacity, claims), abs=6 * DROP
    )


def test_what_one_user_leaves_goes_to_the_others():
    wanted = {"a": Claim(0, 1), "b": Claim(0, 100), "c": Claim(0, 100, weight=2)}
    assert water_fill(10, wanted) == {"a": 1, "b": 3, "c": 6}


@given(st.lists(st.tuples(st.integers(0, 9), st.none() | st.integers(0, 30)), max_size=80))
def test_a_ranking_agrees_with_sorting(steps):
    ranking, ranks = IndexedHeap(), {}
    for item, rank in steps:
        if rank is None:
            ranking.discard(item)
            ranks.pop(item, None)
        else:
            ranking.put(item, rank, item)
            ranks[item] = rank
        expected = sorted(ranks, key=lambda item: (ranks[item], item))
        assert list(ranking.in_order()) == expected
        assert ranking.lowest() == next(iter(expected), None)
