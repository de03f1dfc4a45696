"""Attention that skips the keys which its mask hides."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle, parse

LEAST = np.finfo(np.float32).min
MASKINGS = {
    "added": "m = Add(t, terms)",
    "chosen": "m = Where(seen, t, hidden)",
    "filled": "m = Where(unseen, hidden, t)",
    "after a bias": "u = Add(t, bias)  m = Where(seen, u, hidden)",
    "before a bias": "u = Add(t, terms)  m = Add(u, bias)",
}


def masks(queries, keys):
    places, rows = np.arange(keys), np.arange(queries)[:, None]
    causal = places <= rows + keys - queries
    padded = places < np.array([keys // 3, keys - 1]).reshape(2, 1, 1, 1)
    return [
        causal,
        padded,
        causal & padded,
        causal & (rows != 30),
        causal | (rows == 7),
        causal & (places >= 40),
    ]


def check(masking, seen, hidden, draw, spoil=None):
    queries, keys = 100, seen.shape[-1]
    feed = {"q": draw(2, 3, queries, 20), "k": draw(2, 3, 20, keys), "v": draw(2, 3, keys, 37)}
    if spoil:
        feed[spoil][1, 1, -1, -1] = np.nan
    terms = np.where(seen, draw(*seen.shape), hidden)
    feed |= {"seen": seen, "unseen": ~seen, "terms": terms, "bias": draw(3, queries, keys)}
    body = f"s = MatMul(q, k)  t = Div(s, root)  {MASKINGS[masking]}  p = Softmax(m)  y = MatMul(p, v)"
    model = model_of(body, feed, root=np.float32(4), hidden=hidden)
    got = skewline.InferenceSession(model, backend="native", threads=2).run(None, feed)
    assert_same(got, oracle(model).run(None, feed))


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("hidden", [np.float32(-np.inf), LEAST])
def test_results_are_those_of_all_keys(masking, hidden, draw, vector_target):
    for keys in (100, 161):
        for seen in masks(100, keys):
            check(masking, seen, hidden, draw)


@pytest.mark.parametrize("masking", ["added", "chosen"])
@pytest.mark.parametrize("spoil", ["k", "v"])
def test_what_is_hidden_but_no_number_still_reaches_the_result(masking, spoil, draw):
    check(masking, masks(100, 100)[0], LEAST, draw, spoil)


GUARDED = "m = Add(s, terms)  p = Softmax(m)  blind = IsNaN(p)  w = Where(blind, zero, p)"


@pytest.mark.parametrize("ending", ["y = MatMul(w, v)", "y = Identity(w)"])
@pytest.mark.parametrize("queries", [1, 100])
def test_a_guard_gives_zeros_for_a_query_that_sees_nothing(ending, queries, draw):
    feed = {"q": draw(2, 3, queries, 20), "k": draw(2, 3, 20, 100), "v": draw(2, 3, 100, 37)}
    feed["q"][1, 2, 0, 0] = np.nan
    for seen in [*masks(queries, 100), np.zeros((queries, 100), bool)]:
        feed["terms"] = np.where(seen, draw(*seen.shape), np.float32(-np.inf))
        model = model_of(f"s = MatMul(q, k)  {GUARDED}  {ending}", feed, zero=np.float32(0))
        session = skewline.InferenceSession(model, backend="native")
        assert_same(session.run(None, feed), oracle(model).run(None, feed))
        assert session.describe().splitlines()[1].split()[3] == "1"


def test_a_mask_may_see_batch_and_heads_apart(draw):
    model = parse(
        """g (float[6, n, 20] q, float[6, 20, n] k, float[6, n, 37] v, float[2, 1, n, n] terms) => (y) {
            s = MatMul(q, k)  joined = Shape(s)  square = Shape<start=1>(s)  apart = Concat<axis=0>(heads, square)
            t = Reshape(s, apart)  m = Add(t, terms)  u = Reshape(m, joined)  p = Softmax(u)  y = MatMul(p, v)
        }""",
        heads=[2, 3],
    )
    session = skewline.InferenceSession(model, backend="native")
    for n in (100, 47):
        for seen in masks(n, n):
            terms = np.where(seen, draw(2, 1, n, n), LEAST)
            feed = {"q": draw(6, n, 20), "k": draw(6, 20, n), "v": draw(6, n, 37), "terms": terms}
            assert_same(session.run(None, feed), oracle(model).run(None, feed))


def test_one_operand_is_broadcast_anew_after_each_reshape(draw):
    feed = {"q": draw(12, 5, 8), "k": draw(12, 8, 7), "m": draw(2, 1, 5, 7)}
    body = """s = MatMul(q, k)  a = Reshape(s, pairs)  b = Add(a, m)  c = Reshape(b, quads)  e = Mul(c, m)
              g = Reshape(e, flat)  y = Softmax(g)"""
    model = model_of(body, feed, pairs=[2, 6, 5, 7], quads=[2, 2, 3, 5, 7], flat=[12, 5, 7])
    assert_same(skewline.InferenceSession(model).run(None, feed), oracle(model).run(None, feed))
