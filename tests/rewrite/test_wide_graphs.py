"""Rules bound their searches around nodes with very many operands or readers, and must stay right there."""

import pytest

import skewline
from helpers import Draw, assert_same, model_of, oracle

COUNT = 300
BOUNDS = {f"i{index}": [index] for index in range(COUNT + 1)}


def listed(stem):
    return ", ".join(f"{stem}{index}" for index in range(COUNT))


def each(line):
    return " ".join(line.format(this=index, next=index + 1) for index in range(COUNT))


SPLIT = f"{listed('s')} = Split<num_outputs={COUNT}>(x)"
JOIN = f"y = Concat<axis=0>({listed('t')})"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{each('t{this} = Slice(x, i{this}, i{next})')} {JOIN}", {"Identity"}),
        (
            f"{each('s{this} = Slice(x, i{this}, i{next}) t{this} = Sin(s{this})')} {JOIN}",
            {"Split", "Sin", "Concat"},
        ),
        (
            f"{each('s{this} = Slice(x, i0, i{next}) t{this} = ReduceMax(s{this})')} {JOIN}",
            {"Slice", "ReduceMax", "Concat"},
        ),
        (f"{SPLIT} {each('n{this} = Neg(s{this}) t{this} = Neg(n{this})')} {JOIN}", {"Identity"}),
    ],
    ids=["slices joined", "slices of steps", "prefixes", "split joined"],
)
def test_wide_graphs_are_simplified(body, left):
    feed = {"x": Draw()(COUNT, 3)}
    model = model_of(body, feed, **BOUNDS)
    result, want = skewline.optimize(model), oracle(model).run(None, feed)
    assert {node.op_type for node in result.graph.node} == left
    assert_same(oracle(result).run(None, feed), want)
    assert_same(skewline.InferenceSession(model).run(None, feed), want)
