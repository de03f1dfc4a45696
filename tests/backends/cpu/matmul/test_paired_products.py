"""The paired product, forced on every instruction set, against float64."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle
from skewline import _native

DEPTH, COLUMNS = 263, 267


@pytest.fixture(autouse=True)
def paired(vector_target):
    _native.force_pairing(True)
    yield
    _native.force_pairing(None)


def run(body, feed, threads=2, **weights):
    model = model_of(body, feed, **weights)
    return skewline.InferenceSession(model, backend="native", threads=threads, stages=1).run(None, feed)[0]


def product(x, w, threads=2):
    return run("y = MatMul(x, w)", {"x": x}, threads, w=w)


def rounding_of(x, w):
    """The largest error of a result, over the norm of its own terms. Term by term, that is about 2e-6."""
    wide_x, wide_w = np.float64(x), np.float64(w)
    error = np.abs(product(x, w) - wide_x @ wide_w)
    return np.max(error / np.maximum(np.sqrt(wide_x**2 @ wide_w**2), 1e-300))


@pytest.mark.parametrize(
    ("body", "x", "w"),
    [
        ("y = MatMul(x, w)", (61, 263), (263, 267)),
        ("p = MatMul(x, w)  y = Add(p, b)", (3, 263), (263, 267)),
        ("p = MatMul(x, w)  s = Add(p, b)  t = Add(s, r)  y = Relu(t)", (2, 67, 2101), (2101, 267)),
        ("p = MatMul(x, w)  s = Add(p, b)  t = Add(s, r)  y = Relu(t)", (17, 2101), (2101, 267)),
        ("p = Gemm<transB = 1>(x, w, b)  y = Tanh(p)", (500, 252), (267, 252)),
        ("p = MatMul(x, w)  q = Neg(r)  y = Concat<axis = 1>(p, q)", (73, 263), (263, 267)),
        ("y = Conv(x, w, b)", (2, 250, 7, 5), (267, 250, 1, 1)),
        ("y = Conv<strides = [2, 2]>(x, w, b)", (1, 31, 19, 19), (267, 31, 3, 3)),
        ("y = Conv<strides = [2, 2]>(x, w, b)", (1, 31, 41, 41), (267, 31, 3, 3)),
        ("y = Conv<strides = [2, 2]>(x, w, b)", (1, 31, 5, 121), (267, 31, 3, 3)),
        ("y = Conv<dilations = [5, 5], pads = [5, 5, 5, 5]>(x, w, b)", (1, 67, 9, 12), (267, 67, 3, 3)),
        ("y = Conv(x, w, b)", (1, 50, 900), (267, 50, 5)),
    ],
)
def test_products_and_their_epilogues(body, x, w, draw):
    feed = {"x": draw(*x), "r": draw(*x[:-1], 267)}
    weights = {"w": draw(*w) / 16, "b": draw(267)}
    want = oracle(model_of(body, feed, **weights)).run(None, feed)
    assert_same([run(body, feed, **weights)], want, 1e-5)


def test_tied_embeddings_keep_their_bits(draw):
    words = 33_000  # A smaller table would be folded, and not read from the panels.
    w = draw(DEPTH, words) * np.exp(draw(words))
    feed = {"x": draw(1, DEPTH), "ids": np.arange(0, words, 97)}
    body = "table = Transpose(w)  y = Gather(table, ids)  logits = MatMul(x, w)"
    session = skewline.InferenceSession(model_of(body, feed, "y logits", w=w), backend="native")
    np.testing.assert_array_equal(session.run(None, feed)[0], w.T[::97])


def test_a_result_depends_on_no_other_row_nor_on_the_threads(draw):
    x, w = draw(130, DEPTH), draw(DEPTH, COLUMNS)
    want = product(x, w)
    others = x.copy()
    others[1::4, 7], others[2::4, 9], others[3::4] = np.nan, 1e30, 0
    for threads in (1, 3):
        np.testing.assert_array_equal(product(others, w, threads)[::4], want[::4])
    # Too few rows are multiplied term by term, so equal bits would mean that nothing was paired.
    assert not np.array_equal(product(x[:20], w), want[:20])


def test_rows_and_columns_of_any_size(draw):
    x = draw(60, DEPTH) * np.float32(np.logspace(-20, 25, 60))[:, None]
    w = draw(DEPTH, COLUMNS) * np.float32(np.logspace(-12, 6, COLUMNS))
    assert rounding_of(x, w) < 1e-5


def test_rows_and_columns_of_one_sign(draw):
    x, w = draw(60, 3000), draw(3000, COLUMNS)
    assert rounding_of(np.abs(x) + 1, w) < 2e-5
    assert rounding_of(x, np.abs(w) + 1) < 2e-5


@pytest.mark.parametrize("count", [1, DEPTH // 5, DEPTH // 2, 4 * DEPTH // 5])
@pytest.mark.parametrize("size", [30, 1e3, 1e6])
@pytest.mark.parametrize("ignoring", [slice(None), slice(77, 78)], ids=["all columns", "one column"])
def test_large_features_that_weights_ignore(count, size, ignoring, draw):
    x, w = draw(60, DEPTH), draw(DEPTH, COLUMNS)
    x[:, :count] *= size
    w[:count, ignoring] /= size
    assert rounding_of(x, w) < 1e-4


@pytest.mark.parametrize("size", [30, 1e3, 1e6])
def test_large_weights_for_small_features(size, draw):
    x, w = draw(60, DEPTH), draw(DEPTH, COLUMNS) / 1e4
    x[:, 5:9] /= size
    w[5:9] *= size
    assert rounding_of(x, w) < 1e-4


@pytest.mark.parametrize("size", [10, 80, 160, 480])
@pytest.mark.parametrize("signs", [[1, 1], [1, 1, 1, 1], [1, 1, 1, -1]], ids=str)
def test_large_neighbours_that_share_a_pair(size, signs, draw):
    x, w = draw(60, 3072), draw(3072, COLUMNS) / 50
    late, later = slice(3054, 3054 + len(signs)), slice(3060, 3060 + len(signs))
    large_x, small_w = x.copy(), w.copy()
    large_x[:, late], small_w[late] = size * np.float32(signs), w[late] / size
    assert rounding_of(large_x, small_w) < 1e-4
    x[:, later], w[later] = 0, size / 50 * np.float32(signs)[:, None]
    assert rounding_of(x, w) < 1e-4


def test_products_of_whole_numbers_are_exact(draw):
    x, w = np.round(1000 * draw(60, DEPTH)), np.sign(draw(DEPTH, COLUMNS))
    np.testing.assert_array_equal(product(x, w), np.int64(x) @ np.int64(w))


def test_a_file_that_was_compiled_for_pairs_is_packed_again_elsewhere(draw, tmp_path):
    feed, w = {"x": draw(60, DEPTH)}, draw(DEPTH, COLUMNS)
    skewline.compile(model_of("y = MatMul(x, w)", feed, w=w), tmp_path / "model.skw")
    assert "are those of the compiled file" in skewline.InferenceSession(tmp_path / "model.skw").describe()
    _native.force_pairing(False)
    session = skewline.InferenceSession(tmp_path / "model.skw")
    assert "are those of the compiled file" not in session.describe()
    assert_same(session.run(None, feed), [feed["x"] @ w])


def test_zeros_and_selections_are_exact(draw):
    x, w = draw(60, DEPTH), draw(DEPTH, COLUMNS)
    x[11], w[:, 3], w[:, 100] = 0, 0, np.eye(DEPTH)[42]
    y = product(x, w)
    assert not y[11].any()
    assert not y[:, 3].any()
    np.testing.assert_array_equal(y[:, 100], x[:, 42])


def test_what_is_not_finite_reaches_its_own_results(draw):
    x, w = draw(60, DEPTH), draw(DEPTH, COLUMNS)
    x[4, 0], x[5, -1], x[6, 100] = np.inf, np.nan, -np.inf
    w[:, 3], w[2, 50], w[-1, 130], w[:, 131] = 0, np.inf, np.nan, 0
    w[9, 131] = np.nan
    with np.errstate(invalid="ignore"):
        want = np.einsum("ik,kj->ij", np.float64(x), np.float64(w))
    np.testing.assert_allclose(product(x, w), want, atol=2e-4)
