"""How an epoch is dealt to ranks, for every small size."""

import itertools

import numpy as np
import pytest
from millrace._shares import Dealer, Ending, deal_whole

CASES = list(itertools.product(range(30), (1, 2, 5), (1, 2, 3, 4)))


def batches_of(share):
    return [one.tolist() for one in np.split(share.places, np.cumsum(share.sizes))[:-1]]


def dealt(count, batch_size, ranks, ending, start=0):
    dealers = [Dealer(batch_size, ending, rank, ranks) for rank in range(ranks)]
    shares = [batches_of(dealer.deal(count, start)) for dealer in dealers]
    assert [dealer.batches(count - start) for dealer in dealers] == list(map(len, shares))
    assert all(0 < len(batch) <= batch_size for share in shares for batch in share)
    return shares


def in_order(shares):
    steps = itertools.zip_longest(*shares, fillvalue=[])
    return [place for step in steps for batch in step for place in batch]


def test_evaluation_has_each_sample_once_and_equal_counts_where_that_can_be():
    for count, batch_size, ranks in CASES:
        shares = dealt(count, batch_size, ranks, Ending.EVEN)
        assert in_order(shares) == list(range(count))
        if batch_size > 1 and count >= ranks:
            assert len(set(map(len, shares))) == 1


def test_training_has_equal_counts_and_repeats_only_if_it_must():
    for count, batch_size, ranks in CASES:
        shares = dealt(count, batch_size, ranks, Ending.EVEN_OR_REPEAT)
        assert len(set(map(len, shares))) == 1
        spare = 0 if batch_size > 1 and count >= ranks else -count % ranks
        assert in_order(shares) == [place % count for place in range(count + spare)]


@pytest.mark.parametrize("ending", [Ending.DROP, Ending.FILL])
def test_dropping_and_filling_leave_only_full_batches(ending):
    for count, batch_size, ranks in CASES:
        shares = dealt(count, batch_size, ranks, ending)
        step = batch_size * ranks
        total = count - count % step if ending is Ending.DROP else count + -count % step
        assert in_order(shares) == [place % count for place in range(total)]
        assert all(len(batch) == batch_size for share in shares for batch in share)


@pytest.mark.parametrize("ending", Ending)
def test_the_rest_of_an_epoch_is_dealt_as_the_whole_was(ending):
    for count, batch_size, ranks in CASES:
        whole = dealt(count, batch_size, ranks, ending)
        reached = Dealer(batch_size, ending, 0, ranks).deal(count, 0).reached
        for done, start in enumerate(reached, 1):
            rest = dealt(count, batch_size, ranks, ending, start)
            assert rest == [share[done:] for share in whole]


def test_a_batch_samplers_batches_go_to_the_ranks_in_turns():
    sizes, dealers = np.array([2, 1, 3]), [Dealer(1, Ending.EVEN, rank, 2) for rank in range(2)]
    shares = [deal_whole(sizes, 0, dealer) for dealer in dealers]
    assert list(map(batches_of, shares)) == [[[0, 1], [3, 4, 5]], [[2], [0, 1]]]
    assert shares[1].reached.tolist() == [3, 6]
    assert batches_of(deal_whole(sizes, 3, dealers[0])) == [[3, 4, 5]]
