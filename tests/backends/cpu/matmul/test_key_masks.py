"""Attention that skips the keys which its mask hides."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle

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
