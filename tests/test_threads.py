import pytest

from schuss.threads import in_order


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order(threads):
    def square(n):
        sum(range(n % 7 * 20_000))
        return n * n

    assert list(in_order(square, range(40), threads)) == [n * n for n in range(40)]


@pytest.mark.parametrize("bad", range(6))
def test_an_error_on_any_thread_reaches_the_caller(bad):
    with pytest.raises(ZeroDivisionError):
        list(in_order(lambda n: sum(range(200_000)) / (n - bad), range(6), 3))


def test_work_may_start_more_work():
    totals = in_order(lambda n: sum(in_order(abs, range(n), 2)), range(2, 6), 2)
    assert list(totals) == [1, 3, 6, 10]
