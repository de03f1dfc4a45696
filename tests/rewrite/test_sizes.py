"""Rewrites assume nothing of sizes that a run need not keep to."""

import contextlib
import itertools
import random

import numpy as np
import pytest

import skewline
from helpers import Draw, assert_same, oracle, parse

SIZES = "b = Shape<end=1>(x) s = Shape<start=1, end=2>(x) n = Shape<end=1>(other) bs = Mul(b, s) s4 = Mul(s, four)"
NUMBERS = {"zero": 0, "one": 1, "two": 2, "four": 4, "open": -1}


def reshapes(targets):
    body, data = SIZES, "x"
    for index, target in enumerate(targets):
        body += f" t{index} = Concat<axis=0>({target}) r{index} = Reshape({data}, t{index})"
        data = f"r{index}"
    numbers = {name: np.array([number]) for name, number in NUMBERS.items()}
    return parse(
        f"g (float[B,S,4] x, float[N] other) => (int64[?] y) {{ {body} y = Shape({data}) }}", **numbers
    )


def drawn_targets(seed):
    choose = random.Random(seed)
    fitting = [
        ["b", "s", "four"],
        ["bs", "four"],
        ["b", "s4"],
        ["b", "s", "two", "two"],
        ["bs", "one", "four"],
    ]
    targets = []
    for _ in range(choose.randint(1, 2)):
        target = list(choose.choice(fitting))
        if choose.random() < 0.6:
            choose.shuffle(target)
        if choose.random() < 0.6:
            target[choose.randrange(2)] = choose.choice(["open", "zero", "n", "s", "b"])
        targets.append(", ".join(target))
    return targets


@pytest.mark.parametrize(
    "targets",
    [["s, s, four"], ["n, open"], ["bs, four", "b, s, four"], *map(drawn_targets, range(60))],
    ids=str,
)
def test_a_computed_zero_copies_a_size(targets):
    model = reshapes(targets)
    original, optimized, session = (
        oracle(model),
        oracle(skewline.optimize(model)),
        skewline.InferenceSession(model, threads=1),
    )
    for b, s, n in itertools.product((0, 1, 2), (0, 1, 2), (0, 2)):
        feed, want = {"x": np.zeros((b, s, 4), np.float32), "other": np.zeros(n, np.float32)}, None
        with contextlib.suppress(Exception):
            want = original.run(None, feed)
        if want:
            assert_same(optimized.run(None, feed), want)
            assert_same(session.run(None, feed), want)


def test_a_size_that_an_earlier_reshape_needs_is_known_not_to_be_zero():
    def stays_computed(targets):
        model = reshapes(targets)
        model.graph.node[-1].op_type, model.graph.output[0].type.tensor_type.elem_type = "Neg", 1
        return any(node.op_type == "Shape" for node in skewline.optimize(model).graph.node)

    assert stays_computed(["bs, four", "b, s, four"])
    assert not stays_computed(["b, s, open", "bs, four", "b, s, four"])


@pytest.mark.parametrize(
    ("body", "length"),
    [
        ("t = Cast<to=6>(n) y = Cast<to=7>(t)", 2**31 + 5),
        ("p = Mul(n, prime) t = Cast<to=6>(p) y = Cast<to=7>(t)", 3),
        ("t = Cast<to=6>(n) q = Mul(t, t) l = Less(q, nought) y = Cast<to=7>(l)", 50_000),
        ("p = Mul(n, huge) l = Less(p, zero) y = Cast<to=7>(l)", 3),
    ],
)
def test_integers_that_come_from_sizes_wrap(body, length):
    constants = {"prime": [2654435761], "huge": [2**62], "zero": [0], "nought": np.int32([0])}
    model = parse(f"g (float[0,N] x) => (int64[1] y) {{ n = Shape<start=1>(x) {body} }}", **constants)
    feed = {"x": np.zeros((0, length), np.float32)}
    want = oracle(model).run(None, feed)
    assert_same(oracle(skewline.optimize(model)).run(None, feed), want)
    assert_same(skewline.InferenceSession(model).run(None, feed), want)


def test_sizes_are_followed_through_a_table_of_pads():
    body = """n = Shape<start=1>(x) j = Concat<axis=0>(n, one, zero, zero) table = Reshape(j, pairs)
        back = Slice(table, last, far, zero, last) t = Transpose(back) pads = Reshape(t, last) p = Pad(x, pads)
        s = Shape(p) rows = Gather(s, zero) y = Concat<axis=0>(rows, pads)"""
    constants = {"zero": [0], "one": [1], "last": [-1], "far": [-99], "pairs": [-1, 2]}
    model = parse(f"g (float[2,N] x) => (int64[5] y) {{ {body} }}", **constants)
    result, feed = skewline.optimize(model), {"x": Draw()(2, 3)}
    assert "Pad" not in [node.op_type for node in result.graph.node]
    assert_same(oracle(result).run(None, feed), oracle(model).run(None, feed))


def test_a_size_that_went_through_int32_is_known_where_nothing_else_would_fit():
    body = """s = Shape(x) low = Cast<to=6>(s) n = Slice(low, zero, one) j = Concat<axis=0>(n, halves) t = Cast<to=7>(j)
        r = Reshape(x, t) e = Expand(r, t) y = Neg(e)"""
    model = parse(
        f"g (float[N,6] x) => (float[N,2,3] y) {{ {body} }}", zero=[0], one=[1], halves=np.int32([2, 3])
    )
    result, feed = skewline.optimize(model), {"x": Draw()(5, 6)}
    assert [node.op_type for node in result.graph.node] == ["Reshape", "Neg"]
    assert_same(oracle(result).run(None, feed), oracle(model).run(None, feed))


@pytest.mark.parametrize(
    "body",
    [
        "m = Shape(a) n = Shape(b) j = Concat<axis=0>(m, n) y = Cast<to=1>(j)",
        "n = Shape(b) e = Expand(a, n) y = Neg(e)",
    ],
)
def test_sizes_of_one_name_may_differ_in_an_optimized_file(body):
    model, draw = parse(f"g (float[N] a, float[N] b) => (float[?] y) {{ {body} }}"), Draw()
    feed, result = {"a": draw(1), "b": draw(3)}, skewline.optimize(model)
    assert result.graph.input == model.graph.input
    assert_same(oracle(result).run(None, feed), oracle(model).run(None, feed))


def test_sizes_of_one_name_may_differ_in_exported_gradients():
    draw = Draw()
    body = "p = Mul(a, w) q = Mul(p, b) loss = ReduceSum<keepdims=0>(q)"
    model = parse(f"g (float[N,2] a, float[N,2] b) => (float loss) {{ {body} }}", w=draw(2))
    feed = {"a": draw(1, 2), "b": draw(3, 2)}
    got = oracle(skewline.grad(model, loss="loss")).run(["w_grad"], feed)
    assert_same(got, [(feed["a"] * feed["b"]).sum(0)])
