"""Who works together, with threads in the place of torchrun's processes."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from torch.distributed import HashStore

from chanforge.learning.processes import Processes

BRIEF, LONG = timedelta(seconds=0.01), timedelta(seconds=30)


def gathered(store, size, meetings):
    """What each rank hears from the others in each of several meetings for one purpose."""

    def attend(rank):
        everyone = Processes(rank, size, store)
        return [everyone.meet("fit", LONG).gather([turn, rank]) for turn in range(meetings)]

    with ThreadPoolExecutor(size) as threads:
        return list(threads.map(attend, range(size)))


def test_meetings_for_one_purpose_stay_apart():
    expected = [[[turn, rank] for rank in range(3)] for turn in range(20)]
    assert gathered(HashStore(), 3, 20) == [expected] * 3


def test_all_meet_after_a_restart_that_left_them_at_different_points():
    store = HashStore()
    gathered(store, 2, 1)
    for _ in range(2):
        assert Processes(1, 2, store).meet("fit", BRIEF).size == 1
    assert gathered(store, 2, 1) == [[[[0, 0], [0, 1]]]] * 2


def test_a_latecomer_does_not_join_one_that_has_given_up():
    store = HashStore()
    assert [Processes(rank, 2, store).meet("fit", BRIEF).size for rank in (0, 1)] == [1, 1]
