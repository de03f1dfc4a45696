"""Random numbers have their distributions, are new in each request, and follow from a seed."""

import math

import numpy as np
import pytest

import skewline
from helpers import model_of

FEED = {"x": np.zeros(20_001, np.float32)}


def session(body, feed=None, outputs="y", threads=2):
    return skewline.InferenceSession(model_of(body, feed or FEED, outputs), backend="native", threads=threads)


@pytest.mark.parametrize("dtype", [1, 11])
@pytest.mark.parametrize(
    ("op", "below"),
    [
        ("RandomNormalLike<mean = -2.0, scale = 3.0", lambda x: (1 + math.erf((x + 2) / 3 / 2**0.5)) / 2),
        ("RandomUniformLike<low = -2.0, high = 3.0", lambda x: (x + 2) / 5),
    ],
)
def test_kolmogorov_smirnov(op, below, dtype):
    (y,) = session(f"y = {op}, dtype = {dtype}, seed = 1.0>(x)").run(None, FEED)
    shares = np.array([below(x) for x in np.sort(y).tolist()])
    assert abs(shares - np.linspace(0, 1, y.size)).max() < 1.95 / y.size**0.5
    assert abs(np.corrcoef(y[1:], y[:-1])[0, 1]) < 0.03


def test_a_seed_fixes_the_series_of_requests_on_any_number_of_threads():
    body = "y = RandomNormal<shape = [9001], seed = 5.0>()"
    first, second = (
        [s.run(None, FEED)[0] for _ in range(2)] for s in (session(body), session(body, threads=1))
    )
    np.testing.assert_array_equal(first, second)
    assert (first[0] != first[1]).all()


def test_without_a_seed_nodes_and_sessions_differ():
    body = "y = RandomUniformLike(x)  z = RandomUniformLike(x)"
    draws = [y for _ in range(2) for y in session(body, outputs="y z").run(None, FEED)]
    assert abs(np.corrcoef(draws) - np.eye(4)).max() < 0.1


def test_choices_have_their_chances():
    chances = np.float32([[0.1, 0, 0.6, 0.3], [0.5, 0.25, 0.25, 0]])
    with np.errstate(divide="ignore"):
        feed = {"x": np.log(chances) + 7, "p": np.tile(chances, (5000, 1, 1))}
    body = "y = Multinomial<sample_size = 5000, seed = 1.0>(x)  z = Bernoulli<seed = 2.0>(p)"
    y, z = session(body, feed, "y z").run(None, feed)
    for shares in [np.bincount(row, minlength=4) / 5000 for row in y], z.mean(0):
        np.testing.assert_allclose(shares, chances, rtol=0.12)
