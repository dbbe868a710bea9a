"""Plain arguments at the edges of what they can be."""

import pytest

from chanforge import InputError
from chanforge.checks import LARGEST_SEED, checked_ring, checked_seed, real_number, whole_number


def test_no_seed_means_a_fresh_one():
    seeds = {checked_seed(None) for _ in range(5)}
    assert len(seeds) > 1
    assert all(checked_seed(seed) == seed <= LARGEST_SEED for seed in seeds)


@pytest.mark.parametrize("huge", [1e200, 10**200, 10**400], ids=["float", "int", "past floats"])
def test_huge_numbers_are_refused(huge):
    with pytest.raises(InputError, match="The count"):
        whole_number("The count", huge)
    with pytest.raises(InputError, match="ring"):
        checked_ring((100, huge))
    with pytest.raises(InputError, match="The share"):
        real_number("The share", huge, 0, 1)
