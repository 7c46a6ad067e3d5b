import pytest

from mmbench.prefetch import in_bursts, prefetch


@pytest.mark.parametrize("schedule", [prefetch, in_bursts])
def test_results_keep_their_order_and_memory_is_bounded(schedule):
    started = []

    def work(number):
        started.append(number)
        return 10 // (20 - number)

    results = schedule(work, range(99), 3, 4)
    for number in range(20):
        assert next(results) == 10 // (20 - number)
        assert len(started) <= number + 1 + 4
    with pytest.raises(ZeroDivisionError):
        next(results)
