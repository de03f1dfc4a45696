"""The end of a squeeze-and-excite block, at sizes that are not fixed, against unoptimized ONNX Runtime."""

import pytest

import skewline
from helpers import assert_same, kernels_of, oracle, parse

SQUEEZE = "m = Conv(x, wide)  p = GlobalAveragePool(m)  e = Conv(p, square)  g = Sigmoid(e)"


@pytest.mark.parametrize(
    ("ending", "is_fused"),
    [
        ("s = Mul(m, g)  y = Conv(s, thin, b)", True),
        ("s = Mul(g, m)  c = Conv(s, thin, b)  r = Add(c, x)  y = Tanh(r)", True),
        ("s = Mul(m, g)  c = Conv(s, square)  y = Add(c, m)", True),
        ("s = Mul(m, g)  c = Conv(s, square)  y = Concat<axis = 1>(c, m)", True),
        ("s = Mul(m, g)  c = Conv(s, square)  y = Add(c, s)", False),
        ("s = Mul(m, g)  y = Conv<strides = [2, 1]>(s, thin)", False),
        ("t = Sigmoid(m)  s = Mul(m, t)  u = Add(s, g)  y = Conv(u, thin)", False),
    ],
)
@pytest.mark.usefixtures("vector_target")
def test_a_gate_joins_the_convolution_that_reads_it(ending, is_fused, draw, tmp_path):
    weights = {
        "wide": draw(37, 3, 1, 1),
        "square": draw(37, 37, 1, 1) / 6,
        "thin": draw(3, 37, 1, 1) / 6,
        "b": draw(3),
    }
    model = parse(f"g (float[n, 3, h, w] x) => (float[n, ?, ?, ?] y) {{ {SQUEEZE}  {ending} }}", **weights)
    ours, theirs = skewline.InferenceSession(model, backend="native", threads=2), oracle(model)
    for images, height, width in [(5, 1, 1), (1801, 1, 2), (2, 3, 5), (1, 9, 11), (3, 23, 19)]:
        feed = {"x": draw(images, 3, height, width) + draw(images, 3, 1, 1)}
        assert_same(ours.run(None, feed), theirs.run(None, feed), 1e-4)
    assert ("Mul+ChannelsLastConv" in kernels_of(model, feed, tmp_path)) == is_fused
