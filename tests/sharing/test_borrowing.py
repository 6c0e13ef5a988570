import numpy as np
import pytest
from scipy.sparse import csr_array, random_array
from threadpoolctl import threadpool_limits

from recbole_fair.errors import InputError
from recbole_fair.sharing import BorrowingOptions, borrow_samples
from recbole_fair.sharing.judge import fit_judge, vote_logits
from recbole_fair.sharing.products import term_statistics, top_of_product
from tests.sharing.histories import first, from_lists, random_history


def test_a_user_borrows_what_the_users_like_them_have():
    history = from_lists([[0, 1, 2], [0, 1, 2], [0, 1], [3, 4], [5], []], 6)
    borrowed = borrow_samples(history, first(1, 6), BorrowingOptions(worth=3))
    assert borrowed.nnz == 1
    assert borrowed[2, 2] == pytest.approx(3)


@pytest.mark.parametrize("advantaged_worth", [0, 2])
def test_loans_are_few_new_repeatable_and_worth_what_was_asked(advantaged_worth):
    history, advantaged = random_history(0, 150), first(20, 150)
    before = history.toarray()
    options = BorrowingOptions(items=3, worth=7, advantaged_worth=advantaged_worth)
    borrowed = borrow_samples(history, advantaged, options).toarray()
    reachable = (before @ before.T @ before * (1 - before)).any(axis=1)
    assert borrowed.sum(axis=1) == pytest.approx(np.where(advantaged, advantaged_worth, 7) * reachable)
    assert (borrowed > 0).sum(axis=1).max() == 3
    assert not (borrowed * before).any()
    assert np.array_equal(borrowed, borrow_samples(history, advantaged, options).toarray())
    assert np.array_equal(history.toarray(), before)


def test_loans_do_not_depend_on_the_number_of_threads():
    history = csr_array(np.random.default_rng(0).random((300, 80)) < 0.1)
    loans = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            loans.append(borrow_samples(history, first(5, 300), BorrowingOptions()).toarray())
    assert np.array_equal(*loans)


@pytest.mark.parametrize("lists", [[[], []], [[0]], [[0], [0], [1]], [[0, 1]] * 4])
def test_with_nothing_to_lend_nothing_is_borrowed(lists):
    borrowed = borrow_samples(from_lists(lists, 2), first(1, len(lists)), BorrowingOptions())
    assert (borrowed.shape, borrowed.nnz) == ((len(lists), 2), 0)


def test_borrowed_items_come_from_the_users_own_community():
    rng = np.random.default_rng(0)
    communities = np.arange(400) % 10
    lists = [[*(20 * own + rng.choice(20, 5, replace=False)), rng.integers(200)] for own in communities]
    lists[0] = range(210)  # longer than a loan may be
    borrowed = borrow_samples(from_lists(lists, 210), first(1, 400), BorrowingOptions()).tocoo()
    assert np.average(borrowed.col // 20 == communities[borrowed.row], weights=borrowed.data) > 0.9


def test_a_disliked_item_gives_its_place_to_the_next():
    history, options = from_lists([[0, 1, 2], [0, 1], [0]], 3), BorrowingOptions(items=1, candidates=1)
    assert borrow_samples(history, first(1, 3), options).toarray()[2].tolist() == [0, 10, 0]
    disliked = from_lists([[], [], [1]], 3)
    assert borrow_samples(history, first(1, 3), options, disliked).toarray()[2].tolist() == [0, 0, 10]
    with pytest.raises(InputError, match="history's shape"):
        borrow_samples(history, first(1, 3), options, disliked[:2])


def test_the_discount_favours_rare_items():
    history = random_history(1, 150)
    plain, discounted = (
        borrow_samples(history, first(5, 150), BorrowingOptions(popularity_discount=power))
        for power in (0, 1)
    )
    assert (discounted @ history.sum(axis=0)).sum() < 0.8 * (plain @ history.sum(axis=0)).sum()


def test_more_items_than_candidates_are_refused():
    with pytest.raises(InputError, match="raise `candidates`"):
        BorrowingOptions.parse({"items": 100}, "fair.soft_sharing")


def test_the_judge_learns_a_rule_that_the_vote_misses():
    rng = np.random.default_rng(0)
    features = rng.uniform(0.5, 2, (2000, 5, 3)).astype(np.float32)
    answers = np.abs(np.log(features[..., 1] / features[..., 2])).argmax(axis=1)
    right = answers[:1500, None] == np.arange(5)
    judge = fit_judge(features[:1500].reshape(-1, 3), right.ravel(), np.full(1500, 5), rng)

    def accuracy(logits):
        return np.mean(logits(features[1500:].reshape(-1, 3)).reshape(-1, 5).argmax(axis=1) == answers[1500:])

    assert accuracy(vote_logits) < 0.3 < 0.8 < accuracy(judge.logits)


def test_sparse_products_agree_with_dense_ones():
    rng = np.random.default_rng(0)
    left, right, without = (
        csr_array(random_array(shape, density=0.3, random_state=rng))
        for shape in ((12, 9), (9, 15), (12, 15))
    )
    product = (left @ right).toarray() * (without.toarray() == 0)
    top = top_of_product(left, right, 4, without)
    assert top.toarray() == pytest.approx(product * (product >= np.sort(product)[:, [-4]]), abs=1e-6)

    entries = top.tocoo()
    for row, column, found in zip(entries.row, entries.col, term_statistics(left, right, top), strict=True):
        a, b = left.toarray()[row], right.toarray()[:, column]
        a, b = a[a * b > 0], b[a * b > 0]
        sums = [sum(terms) for terms in (a * b, (a * b) ** 2, np.sqrt(a * b), a * a * b, a, b)]
        assert found == pytest.approx([*sums, len(a), max(a * b), max(a), max(b)], abs=1e-5)
