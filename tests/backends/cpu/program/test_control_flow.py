"""If, Loop and Scan on our own kernels, against unoptimized ONNX Runtime."""

import numpy as np
import pytest

import skewline
from helpers import assert_same, model_of, oracle


def native(model):
    return skewline.InferenceSession(model, backend="native", threads=2)


def check(body, feeds, outputs="y", **weights):
    """One session meets every feed twice, so that what it has planned is used again."""
    model = model_of(body, feeds[0], outputs, dynamic=True, **weights)
    ours, theirs = native(model), oracle(model)
    for feed in feeds * 2:
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def branches(first, second, outputs="p"):
    """The second branch's results have the names of the first's, doubled."""
    names = outputs.split()
    return (
        f"<then_branch = t () => ({', '.join(names)}) {{ {first} }},"
        f" else_branch = e () => ({', '.join(2 * name for name in names)}) {{ {second} }}>"
    )


def test_a_branch_that_the_shapes_rule_out_may_not_fit_them(draw):
    squeezed = branches("p = Squeeze(a, last)", "pp = MatMul(a, w)")
    check(
        f"a = Relu(x)  n = Shape<start = -1>(x)  c = Equal(n, one)  b = If {squeezed} (c)  y = Add(b, b)",
        [{"x": draw(3, 1)}, {"x": draw(2, 5)}, {"x": draw(4, 1)}],
        w=draw(5, 7),
        one=np.array([1]),
        last=np.array([-1]),
    )


def test_branches_may_pass_on_inputs_constants_and_one_value_twice(draw):
    choice = branches(
        "p = Identity(x)  q = Identity(a)  r = Identity(a)",
        "pp = Identity(w)  qq = Neg(a)  rr = Identity(x)",
        "p q r",
    )
    check(
        f"a = Exp(x)  y, u, v = If {choice} (c)  s = Tanh(u)  z = Mul(s, v)",
        [{"x": draw(3, 5), "c": np.array(c)} for c in (True, False)],
        "y u z",
        w=draw(2, 2),
    )


def test_sizes_that_depend_on_data_inside_nested_branches(draw):
    inner = branches("at = NonZero(m)  ta = Transpose(at)  q = GatherND(x, ta)", "qq = Reshape(x, flat)", "q")
    outer = branches(
        f"m = Greater(x, zero)  d = Greater(s, one)  g = If {inner} (d)  p = Mul(g, g)", "pp = Neg(s)"
    )
    check(
        f"s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)  b = If {outer} (c)  y = Add(b, s)",
        [
            {"x": x - x.mean() + np.float32(mean)}
            for x in (draw(3, 4), draw(3, 4))
            for mean in (-1, 0.05, 0.5)
        ],
        zero=np.float32(0),
        one=np.float32(1),
        flat=np.array([-1]),
    )


def test_a_branch_may_decide_a_shape(draw):
    choice = branches("p = Shape(x)", "pp = Identity(flat)")
    check(
        f"to = If {choice} (c)  a = Sigmoid(x)  y = Reshape(a, to)",
        [{"x": draw(2, n), "c": np.array(c)} for c in (True, False) for n in (3, 4)],
        flat=np.array([-1]),
    )


def test_a_loop_ends_by_its_count_or_by_its_condition(draw):
    check(
        """y, rows = Loop(n, c, x) <body = b (int64 i, bool on, float[k, 5] s) => (bool more, next, float[5] row) {
               p = MatMul(s, w)  q = Add(p, x)  next = Tanh(q)
               row = ReduceMax<keepdims = 0>(next, first)  more = Less(i, limit) }>""",
        [
            {"x": draw(3, 5), "n": np.array(n), "c": np.array(c), "limit": np.array(limit)}
            for n, c, limit in [(4, True, 9), (90, True, 10), (0, True, 9), (4, False, 9), (-1, True, 9)]
        ],
        "y rows",
        w=draw(5, 5),
        first=np.array([0]),
    )


def test_a_carried_value_may_change_its_shape(draw):
    """Each value takes the shape of the one before it, a trip later, and the last is asked for its shape."""
    check(
        """u, v, y, sizes = Loop(n, "", w, w, w) <body = b (int64 i, bool on, float[2, 3] a, float[2, 3] b, float[2, 3] c)
               => (bool more, grown, second, third, size) {
               more = Identity(on)  grown = Concat<axis = 0>(a, x)  second = Neg(a)  third = Abs(b)  size = Shape(c) }>
           z = Shape(y)""",
        [{"x": draw(1, 3), "n": np.array(n)} for n in (1, 5)],
        "u v y z sizes",
        w=draw(2, 3),
    )


def test_nested_loops_slice_by_their_counters(draw):
    check(
        """y = Loop(n, "", x) <body = outer (int64 i, bool on, s) => (bool more, next) {
               more = Identity(on)  start = Unsqueeze(i, first)  end = Add(start, one)  row = Slice(x, start, end)
               next = Loop(i, on, s) <body = inner (int64 j, bool go, t) => (bool again, sum) {
                   again = Identity(go)  m = Mul(t, row)  sum = Sin(m) }> }>""",
        [{"x": draw(4, 3), "n": np.array(4)}],
        first=np.array([0]),
        one=np.array([1]),
    )


def test_a_slice_at_places_that_are_data(draw):
    far = 2**63 - 1
    places = [([1, -1], [far, -far], [2, -2]), ([-99, 3], [99, 3], [1, 1]), ([2, 9], [0, -9], [-far, -3])]
    check(
        "s = Slice(x, starts, ends, axes, steps)  y = Neg(s)",
        [
            {"x": draw(5, 3, 7), "starts": np.array(a), "ends": np.array(b), "steps": np.array(c)}
            for a, b, c in places
        ],
        axes=np.array([0, -1]),
    )


@pytest.mark.parametrize(
    "layout",
    [
        "",
        "scan_input_axes = [1, -2], scan_input_directions = [1, 0],",
        "scan_output_axes = [-1, 1], scan_output_directions = [0, 1],",
    ],
)
def test_scan(layout, draw):
    check(
        f"""y, u, v = Scan(h, a, b) <{layout} num_scan_inputs = 2, body = g (s, p, q) => (next, first, second) {{
                m = Mul(s, p)  t = Add(m, q)  next = Tanh(t)  first = MatMul(next, w)  second = Identity(q) }}>""",
        [{"h": draw(n, 3), "a": draw(n, n, 3), "b": draw(n, n, 3)} for n in (1, 4)],
        "y u v",
        w=draw(3, 2),
    )


def test_failures_name_the_node_and_leave_the_session_usable(draw):
    body = """y = Loop(n, "") <body = b (int64 i, bool on) => (bool more, row) {
                  more = Identity(on)  row = Range(zero, i, one) }>
              z = If <then_branch = t () => (p) { p = Neg(n) }, else_branch = e () => (q) { q = Abs(n) }> (c)"""
    feed = {"n": np.array(1), "c": np.array([True])}
    session = native(model_of(body, feed, "y z", dynamic=True, zero=np.array(0), one=np.array(1)))
    with pytest.raises(skewline.Error, match=r"Loop.*'row' as \[0\] on one trip, and as \[1\] on another"):
        session.run(None, feed | {"n": np.array(2)})
    with pytest.raises(skewline.Error, match="condition has 2 elements"):
        session.run(None, feed | {"c": np.array([True, False])})
    assert session.run(None, feed)[1] == -1
