import pytest

from rewrite import random_graphs


@pytest.mark.parametrize("seed", [*range(600), 3364, 4529, 7487, 12692, 90656])
def test_optimizing_and_running_keep_the_results(seed):
    random_graphs.check(seed, runs_too=True)
