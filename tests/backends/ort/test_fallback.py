"""What goes to ONNX Runtime, and the guards around it."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import assert_same, model_of, oracle, parse


def sandwich(draw, width):
    feed = {"x": draw(256, width)}
    return model_of(
        "p = MatMul(x, v) s = Asinh(p) q = MatMul(s, w) y = Add(q, p)",
        feed,
        v=draw(width, width),
        w=draw(width, width),
    ), feed


def test_native_refuses_a_model_that_needs_the_fallback(draw):
    with pytest.raises(
        skewline.ModelError, match=r"needs ONNX Runtime for Asinh node with output 's' on float32$"
    ):
        skewline.InferenceSession(sandwich(draw, 4)[0], backend="native")


@pytest.mark.parametrize(("width", "parts"), [(512, "cpu, ort, cpu"), (4, " ort")])
def test_only_work_that_pays_for_its_crossings_stays_native(width, parts, draw):
    model, feed = sandwich(draw, width)
    session = skewline.InferenceSession(model)
    assert session.describe().splitlines()[1].endswith(parts)
    assert_same(session.run(None, feed), oracle(model).run(None, feed), 2e-4)


def test_quantizers_go_where_their_node_goes(draw):
    feed = {"x": draw(512, 512)}
    body = """q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) v = DequantizeLinear(w, s, z) p = MatMul(d, v)
        pq = QuantizeLinear(p, s, z) pd = DequantizeLinear(pq, s, z) y = Cast<to=8>(pd)"""
    model = model_of(body, feed, s=np.float32(0.05), z=np.int8(0), w=(20 * draw(512, 512)).astype(np.int8))
    plan = skewline.InferenceSession(model).describe()
    assert plan.splitlines()[1].endswith("cpu, ort")
    assert "1 DequantizeLinear" in plan
    assert "QuantizeLinear" not in plan


@pytest.mark.parametrize("where", ["bytes", "file", "external", "link"])
def test_weights_reach_it_from_wherever_they_are(where, draw, tmp_path):
    feed = {"x": draw(3, 40)}
    model = model_of(
        "t = Transpose(v) p = MatMul(x, t) y = MatMul(p, w)", feed, v=draw(40, 40), w=draw(40, 41)
    )
    want, source = oracle(model).run(None, feed), model.SerializeToString()
    if where != "bytes":
        source = tmp_path / "m.onnx"
        onnx.save(model, source, save_as_external_data=where == "external", all_tensors_to_one_file=False)
    if where == "link":
        (tmp_path / "other").mkdir()
        (source := tmp_path / "other/m.onnx").symlink_to(tmp_path / "m.onnx")
    assert_same(skewline.InferenceSession(source, backend="ort").run(None, feed), want)


@pytest.mark.parametrize(
    "body",
    [
        "i = Cast<to=6>(x) y = Cast<to=9>(i)",
        "p = Pad(x, pads) y = MaxPool<kernel_shape=[3], strides=[2]>(p)",
        "m = ReduceMean<axes=[-1]>(x) c = Sub(x, m) p = Pow(c, four) v = ReduceMean<axes=[-1]>(p) e = Add(v, small) r = Sqrt(e) u = Div(c, r) s = Mul(u, g) y = Add(s, g)",
    ],
)
def test_its_unsound_rewrites_are_off(body, draw):
    feed = {"x": -np.abs(draw(1, 2, 9))}
    model = model_of(
        body,
        feed,
        opset=17,
        pads=np.array([0, 0, 1, 0, 0, 1]),
        four=np.float32(4),
        small=np.float32(1e-5),
        g=draw(9),
    )
    assert_same(
        skewline.InferenceSession(model, backend="ort").run(None, feed),
        ReferenceEvaluator(model).run(None, feed),
    )


def test_sessions_draw_different_numbers_unless_the_model_has_a_seed():
    model = parse(
        "g () => (float[8] a, float[8] b) { a = RandomNormal<shape=[8]>() b = RandomNormal<shape=[8], seed=3.0>() }"
    )
    first, second = (skewline.InferenceSession(model).run(None, {}) for _ in range(2))
    assert not np.array_equal(first[0], second[0])
    assert np.array_equal(first[1], second[1])


def test_strings():
    model = parse("g (string[N] x) => (string[N] y) { y = StringConcat(x, x) }")
    assert skewline.InferenceSession(model).run(None, {"x": np.array(["é犬", "", "a b"])})[0].tolist() == [
        "é犬é犬",
        "",
        "a ba b",
    ]


def test_a_sequence_of_maps_comes_out_as_dictionaries(draw):
    model = parse(
        'g (float[N,2] x) => () { p = Softmax(x) y = ai.onnx.ml.ZipMap<classlabels_strings=["no", "yes"]>(p) }',
        imports=', "ai.onnx.ml": 1',
    )
    entry = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, None)
    )
    model.graph.output.append(helper.make_value_info("y", helper.make_sequence_type_proto(entry)))
    feed = {"x": draw(3, 2)}
    assert_same(skewline.InferenceSession(model).run(None, feed), oracle(model).run(None, feed))


def test_an_operator_that_onnx_does_not_define(draw):
    model = parse(
        "g (float[256,512] x) => (float[256,512] y) { g = com.microsoft.Gelu(x) p = MatMul(x, w) y = Add(g, p) }",
        imports=', "com.microsoft": 1',
        w=draw(512, 512),
    )
    feed = {"x": draw(256, 512)}
    assert_same(skewline.InferenceSession(model).run(None, feed), oracle(model).run(None, feed))


def test_an_opset_before_7_that_cannot_be_converted_passes_through(draw):
    feed = {"x": draw(2, 3)}
    graph = "g (float[2,3] x) => (float[2,3] y) { r = Relu(x) y = Affine<alpha = 2.0>(r) }"
    session = skewline.InferenceSession(parse(graph, opset=6))
    assert "1 Relu" in session.describe().partition("In ONNX Runtime:")[2]
    assert_same(session.run(None, feed), [2 * np.maximum(feed["x"], 0)])


def test_an_opset_that_it_cannot_load_is_lowered_or_explained(draw):
    feed = {"x": draw(5)}
    assert_same(
        skewline.InferenceSession(model_of("y = Asinh(x)", feed, opset=27)).run(None, feed),
        [np.arcsinh(feed["x"])],
    )
    with pytest.raises(skewline.ModelError, match=r"Asinh .* loads none after 25"):
        skewline.InferenceSession(model_of("y = Asinh(x)", feed, opset=99))


SPELLED_OUT = """m = ReduceMean<axes = [-1]>(x)  d = Sub(x, m)  s = Mul(d, d)  v = ReduceMean<axes = [-1]>(s)
    e = Add(v, small)  r = Sqrt(e)  n = Div(d, r)  p = Mul(n, scale)  y = Add(p, bias)"""


@pytest.mark.parametrize(
    ("body", "opset"), [(SPELLED_OUT, 11), (SPELLED_OUT, 17), ("y = LayerNormalization(x, scale, bias)", 21)]
)
def test_a_layer_norm_keeps_its_digits_far_from_zero(body, opset, draw):
    feed, scale, bias = {"x": draw(3, 5, 64) + 300}, draw(64), draw(64)
    model = model_of(body, feed, opset=opset, scale=scale, bias=bias, small=np.float32(1e-5))
    x = feed["x"].astype(np.float64)
    want = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias
    got = skewline.InferenceSession(model, backend="ort").run(None, feed)[0]
    np.testing.assert_allclose(got, want, atol=5e-4)


def test_a_slice_with_steps_and_no_axes_is_not_dropped(draw):
    feed = {"x": draw(6, 4)}
    cuts = {"first": np.array([0]), "end": np.array([2**63 - 1]), "step": np.array([2])}
    model = model_of("a = Asinh(x)  s = Slice(a, first, end, , step)  y = Neg(s)", feed, **cuts)
    assert_same(skewline.InferenceSession(model).run(None, feed), [-np.arcsinh(feed["x"][::2])])


def test_no_update_to_a_repeated_index_is_lost():
    random = np.random.default_rng(0)
    feed = {"updates": random.integers(-9, 9, (400_000, 1)).astype(np.float32)}
    constants = {"zeros": np.zeros((1, 1), np.float32), "rows": np.zeros((400_000, 1), np.int64)}
    model = model_of('y = ScatterND<reduction = "add">(zeros, rows, updates)', feed, **constants)
    session = skewline.InferenceSession(model, threads=4, backend="ort")
    for _ in range(10):
        np.testing.assert_array_equal(session.run(None, feed)[0][0], feed["updates"].sum(0))


def test_strings_keep_a_nul_at_their_end():
    session = skewline.InferenceSession(parse("g (string[N] x) => (string[N] y) { y = StringConcat(x, x) }"))
    assert session.run(None, {"x": ["a\0", "\0b"]})[0].tolist() == ["a\0a\0", "\0b\0b"]


def in_a_new_process(code, model, **environment):
    """The library is opened once in a process. Returns what `code` prints, in which `model` is the encoded model."""
    script = f"import sys, numpy as np, skewline\nmodel = sys.stdin.buffer.read()\n{code}"
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=model.SerializeToString(),
        capture_output=True,
        env=os.environ | environment,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


OPEN = "try: skewline.InferenceSession(model, backend='{}')\nexcept skewline.Error as error: print(error)\n"


def test_a_missing_library_is_an_error(draw, tmp_path):
    printed = in_a_new_process(
        OPEN.format("auto"), sandwich(draw, 4)[0], SKEWLINE_ORT_LIBRARY=str(tmp_path / "none.so")
    )
    assert "cannot open ONNX Runtime" in printed


def test_native_does_not_open_it_to_fold_constants(draw):
    model = model_of("a = Asinh(w) y = Add(x, a)", {"x": draw(2)}, w=draw(2))
    printed = in_a_new_process(
        OPEN.format("native") + "print('onnxruntime' in open('/proc/self/maps').read())", model
    )
    assert "needs ONNX Runtime for Asinh" in printed
    assert printed.endswith("False\n")


def test_its_memory_does_not_grow_with_the_number_of_shapes(draw):
    body = " ".join(f"t{index + 1} = Asinh(t{index})" for index in range(100))
    code = """session = skewline.InferenceSession(model, threads=1)
for heights in (range(3), range(3, 60)):
    for height in heights:
        for width in range(30):
            session.run(None, {"t0": np.zeros((height, width, 0), np.float32)})
    print(open("/proc/self/statm").read().split()[1])"""
    before, after = map(
        int, in_a_new_process(code, model_of(body, {"t0": draw(1, 1, 1)}, "t100", dynamic=True)).split()
    )
    assert (after - before) * os.sysconf("SC_PAGE_SIZE") < 1 << 20


@pytest.mark.parametrize("side", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("added", [0, 1])
def test_a_transposed_convolution_to_the_same_size(side, added, draw):
    feed, w = {"x": draw(1, 2, 4)}, draw(2, 3, 5)
    body = f'y = ConvTranspose<strides=[2], auto_pad="{side}", output_padding=[{added}]>(x, w) s = Shape(y)'
    whole = oracle(model_of("y = ConvTranspose<strides=[2]>(x, w)", feed, w=w)).run(None, feed)[0]
    first = 1 if (side, added) == ("SAME_UPPER", 0) else 2
    got = skewline.InferenceSession(model_of(body, feed, "y s", dynamic=True, w=w)).run(None, feed)
    assert_same(got, [whole[..., first : first + 8], np.array([1, 3, 8])])


def test_a_scalar_has_no_coordinates():
    feed = {"x": np.float32(2)[...]}
    assert skewline.InferenceSession(model_of("y = NonZero(x)", feed)).run(None, feed)[0].shape == (0, 1)


@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization(s, g, b)",
        "y, mean, inverse, total = com.microsoft.SkipLayerNormalization<epsilon=1e-5>(x, k, g, b)",
    ],
)
def test_its_own_layer_norms_keep_their_digits_far_from_zero(body, draw):
    x, skip, scale, bias = np.round(8 * draw(1, 3, 8)) + 40000, np.round(draw(1, 3, 8)), draw(8), draw(8)
    graph = f"g (float[1,3,8] x) => (float[1,3,8] y) {{ s = Add(x, k) {body} }}"
    model = parse(graph, 14, ', "com.microsoft": 1', k=skip, g=scale, b=bias)
    total = np.float64(x + skip)
    want = (total - total.mean(-1, keepdims=True)) / np.sqrt(
        total.var(-1, keepdims=True) + 1e-5
    ) * scale + bias
    assert_same(skewline.InferenceSession(model).run(None, {"x": x}), [np.float32(want)])


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = ConvTranspose<dilations=[2]>(x, three)", (1, 1, 0)),
        ("s = Cast<to=8>(x) u = Unique<axis=0>(s) y = Cast<to=1>(u)", (2, 0)),
        ("b = Cast<to=2>(x) t = Transpose(b) y = MatMulInteger(b, t)", (2, 0)),
    ],
)
def test_an_empty_input_that_it_would_crash_on_fails_the_request(body, shape, draw):
    feed = {"x": draw(*shape)}
    model = model_of(body, feed, dynamic=True, three=draw(1, 3, 1))
    session = skewline.InferenceSession(model, backend="ort")
    with pytest.raises(skewline.Error, match=r"cannot run .* on an input of the shape \[.*0"):
        session.run(None, feed)
    feed = {"x": np.abs(draw(*(size or 2 for size in shape)))}
    assert_same(session.run(None, feed), oracle(model).run(None, feed))


def test_the_nodes_after_one_of_its_own_operators_are_guarded_too():
    graph = (
        "g (float[2] x) => (float[2] y) { g = com.microsoft.Gelu(x) n = Neg(g) s = Sigmoid(n) y = Log(s) }"
    )
    x = np.float32([30, 50])
    assert_same(
        skewline.InferenceSession(parse(graph, imports=', "com.microsoft": 1')).run(None, {"x": x}), [-x]
    )
