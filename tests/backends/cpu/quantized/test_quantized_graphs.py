"""Graphs of quantizers and float operators, and Microsoft's QLinear operators, run natively and mean the same."""

import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import Draw, assert_same, model_of, oracle

draw = Draw(11)


def codes(*shape, dtype=np.uint8):
    limits = np.iinfo(dtype)
    return draw.random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def grids(dtype):
    """Powers of two keep all arithmetic exact, so the codes must be the reference's, ties included."""
    low = np.iinfo(dtype).min
    scales = {"s": 1 / 16, "t": 1 / 8, "u": 1 / 2, "six": 6, "nil": 0}
    return {name: np.float32(scale) for name, scale in scales.items()} | {
        "z": dtype(low + 120),
        "k": dtype(low + 37),
        "low": dtype(low),
    }


def layer(name, *shape, axis=0):
    """The nodes and constants of dequantized weights `name`, and of a bias with a scale of its own."""
    channels = shape[axis]
    body = f"""{name} = DequantizeLinear<axis={axis}>({name}q, {name}s, {name}z)
               {name}b = DequantizeLinear<axis=0>({name}c, {name}t)"""
    return body, {
        f"{name}q": codes(*shape, dtype=np.int8),
        f"{name}s": np.float32(2.0 ** draw.random.integers(-10, -7, channels)),
        f"{name}z": codes(channels, dtype=np.int8) // 32,
        f"{name}c": np.int32(200 * draw(channels)),
        f"{name}t": np.float32(2.0 ** draw.random.integers(-8, -6, channels)),
    }


def native(model, **options):
    return skewline.InferenceSession(model, **{"backend": "native", "threads": 2} | options)


def check(body, feed, *layers, **more):
    dtype = feed["x"].dtype.type
    weights = {name: array for _, constants in layers for name, array in constants.items()}
    nodes = " ".join(text for text, _ in layers)
    model = model_of(f"f = DequantizeLinear(x, s, z) {nodes} {body}", feed, **grids(dtype) | weights | more)
    want = ReferenceEvaluator(model).run(None, feed)
    assert len(np.unique(want[0])) > 4
    assert_same(native(model).run(None, feed), want, tolerance=0)


def requantize(source, target, grid="t, k"):
    return f"{target}_ = QuantizeLinear({source}, {grid}) {target} = DequantizeLinear({target}_, {grid})"


@pytest.mark.usefixtures("vector_target")
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "body",
    [
        "p = Conv<pads=[1,1,1,1]>(f, w, wb)",
        "c = Conv(f, w, wb) p = Relu(c)",
        "c = Conv<group=36>(f, d, db) p = Clip(c, nil, six)",
        f"c = Conv<pads=[1,1,1,1]>(f, w, wb) {requantize('c', 'g', 'u, z')} a = Add(f, g) p = Relu(a)",
        f"c = Conv<pads=[1,1,1,1], group=36>(f, d) {requantize('c', 'g')} p = Add(g, f)",
        f"c = Conv<pads=[1,1,1,1]>(f, w) {requantize('c', 'g')} p = Add(g, g)",
        "c = Conv<pads=[1,1,1,1]>(f, w, wb) p = Add(c, f)",
        f"{requantize('f', 'g', 'u, k')} p = Add(f, g)",
        f"{requantize('f', 'g', 'u, z')} p = Mul(f, g)",
        f"{requantize('f', 'g')} p = Concat<axis=1>(f, g)",
        "p = MaxPool<kernel_shape=[3,2], strides=[2,1], pads=[1,1,1,0]>(f)",
        "p = AveragePool<kernel_shape=[2,2], pads=[1,0,0,1]>(f)",
        "p = AveragePool<kernel_shape=[2,2], pads=[1,0,0,1], count_include_pad=1>(f)",
        "m = GlobalAveragePool(f) p = Mul(m, six)",
        "p = Transpose<perm=[0,2,3,1]>(f)",
        "p = Resize(f, , twice)",
        "p = LeakyRelu<alpha=0.25>(f)",
    ],
)
def test_an_image_between_quantizers(body, dtype):
    layers = layer("w", 36, 36, 3, 3), layer("d", 36, 1, 3, 3)
    feed = {"x": codes(2, 36, 4, 8, dtype=dtype)}
    check(f"{body} y = QuantizeLinear(p, t, k)", feed, *layers, twice=np.float32([1, 1, 2, 2]))


@pytest.mark.usefixtures("vector_target")
def test_a_residual_does_not_overwrite_the_data_of_its_own_product():
    body = f"""n = Neg(f) {requantize("n", "g")} m = MatMul(g, w) {requantize("m", "h", "u, z")} a = Add(g, h)
               {requantize("a", "b", "u, z")} y = Neg(b)"""
    check(body, {"x": codes(30, 132)}, layer("w", 132, 132, axis=1))


@pytest.mark.usefixtures("vector_target")
@pytest.mark.parametrize("ending", ["y = QuantizeLinear(p, u, z)", "y = Relu(p)"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "body",
    [
        "m = MatMul(f, w) p = Add(m, wb)",
        "p = Gemm<transB=1>(f, w, wb)",
        "p = Gemm<transA=1, alpha=0.5, beta=2.0>(f, w, wb)",
        "v = Transpose(w) p = MatMul(f, v)",
        "p = MatMul(w, f)",
        "n = Neg(f) r = Abs(n) m = MatMul(f, w) a = Add(m, r) b = Add(r, a) o = Gemm(f, w, wb) p = Add(b, o)",
        "g = Transpose(f) m = MatMul(f, g) p = Mul(m, s)",
    ],
)
def test_matrices_with_scales_along_either_axis(body, axis, ending):
    check(f"{body} {ending}", {"x": codes(21, 21)}, layer("w", 21, 21, axis=axis))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_table_is_gathered_as_codes(axis):
    feed = {"x": codes(2, 3, 9), "i": np.array([[0, -1, 4], [4, 12, 2]])}
    check("g = Gather(w, i) y = Add(g, f)", feed, layer("w", 13, 9, axis=axis))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("product", "shape", "axis", "grid"),
    [
        ("MatMul", (1000, 70), 1, (70,)),
        ("MatMul", (1000, 70), 1, ()),
        ("Gemm<transB=1>", (70, 1000), 0, (70,)),
    ],
)
@pytest.mark.parametrize("zero", ["", ", z"])
def test_weights_alone_stay_in_8_bits(product, shape, axis, grid, zero, dtype):
    feed = {"x": draw(5, 1000)}
    weights = {"w": codes(*shape, dtype=dtype), "s": np.asarray(draw(*grid)), "z": codes(*grid, dtype=dtype)}
    model = model_of(f"v = DequantizeLinear<axis={axis}>(w, s{zero}) y = {product}(x, v)", feed, **weights)
    session = native(model)
    assert float(re.search(r"([\d.]+) KiB", session.describe())[1]) < 100
    assert_same(session.run(None, feed), ReferenceEvaluator(model).run(None, feed))


def test_a_sum_that_int32_cannot_hold_is_made_in_floats():
    feed = {"x": np.full((1, 1 << 16), 255, np.uint8)}
    body = "f = DequantizeLinear(x, s) v = DequantizeLinear(w, s) y = MatMul(f, v)"
    model = model_of(body, feed, s=np.float32(1), w=np.full((1 << 16, 2), 200, np.uint8))
    assert_same(native(model).run(None, feed), [np.full((1, 2), 255 * 200 << 16, np.float32)], tolerance=1e-3)


def test_a_sum_of_open_length_is_made_in_floats():
    feed = {"x": np.full((2, 40_000), 255, np.uint8)}
    body = "f = DequantizeLinear(x, s) t = Transpose(f) y = MatMul(f, t)"
    model = model_of(body, feed, dynamic=True, s=np.float32(1))
    want = np.full((2, 2), 255 * 255 * 40_000, np.float32)
    assert_same(native(model).run(None, feed), [want], tolerance=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(
    ("attributes", "shape"),
    [("", ()), ("<axis=0>", (3,)), ("<axis=-1>", (7,)), ("", (5,)), ("<axis=1, block_size=2>", (3, 3, 7))],
)
def test_quantizers_along_any_axis(attributes, shape, dtype):
    feed = {
        "x": 9 * draw(3, 5, 7),
        "s": np.asarray(np.abs(draw(*shape)) / 9),
        "z": codes(*shape, dtype=dtype),
    }
    body = f"q = QuantizeLinear{attributes}(x, s, z) y = DequantizeLinear{attributes}(q, s, z)"
    model = model_of(body, feed, "q y")
    assert_same(native(model).run(None, feed), ReferenceEvaluator(model).run(None, feed), tolerance=0)


def contributed(body, feed, outputs="y", **weights):
    model = model_of(body, feed, outputs, **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    "node",
    [
        "QLinearAdd(x, s, z, b, t, k, t, z)",
        "QLinearAdd(x, s, z, row, t, k, t, z)",
        "QLinearMul(x, s, z, b, t, k, u, z)",
        "QLinearSigmoid(x, s, z, fine, low)",
        "QLinearLeakyRelu<alpha=0.1>(x, s, z, s, k)",
        "QLinearSoftmax<axis=1, opset=13>(x, fine, z, fine, low)",
        "QLinearAveragePool<kernel_shape=[2,3], pads=[1,1,0,1]>(x, s, z, s, z)",
        "QLinearAveragePool<kernel_shape=[2,3], channels_last=1>(x, s, z, s, z)",
        "QLinearGlobalAveragePool<channels_last=0>(x, s, z, fine, z)",
        "QLinearGlobalAveragePool<channels_last=1>(x, s, z, fine, z)",
        "QLinearConcat<axis=2>(t, k, x, s, z, b, t, k)",
        "QLinearWhere(mask, x, s, z, b, t, k, t, z)",
    ],
)
def test_microsofts_operators_on_codes(node, dtype):
    """ONNX Runtime rounds some ties the other way."""
    feed = {"x": codes(2, 5, 6, 7, dtype=dtype), "b": codes(2, 5, 6, 7, dtype=dtype)}
    more = {"fine": np.float32(1 / 256), "row": codes(7, dtype=dtype), "mask": draw(2, 5, 6, 7) > 0}
    model = contributed(f"y = com.microsoft.{node}", feed, **grids(dtype) | more)
    got, want = native(model).run(None, feed)[0], oracle(model).run(None, feed)[0]
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=1, strict=True)


@pytest.mark.usefixtures("vector_target")
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("reverse", 1), ("bidirectional", 2)])
@pytest.mark.parametrize(("dtype", "by_column"), [(np.int8, False), (np.uint8, False), (np.int8, True)])
def test_a_dynamically_quantized_lstm(direction, count, dtype, by_column):
    """Weights of seven bits keep ONNX Runtime from saturating."""
    feed = {"x": draw(4, 1, 13), "h": draw(count, 1, 19) / 2, "c": draw(count, 1, 19)}
    grid = (count, 76) if by_column else (count,)
    weights = {"b": draw(count, 152) / 4, "p": draw(count, 57) / 4}
    for name, depth in (("w", 13), ("r", 19)):
        weights[name] = codes(count, depth, 76, dtype=dtype) // 2
        weights[f"{name}s"] = (1 + np.abs(draw(*grid))) / 400
        weights[f"{name}z"] = np.full(grid, 61 if dtype == np.uint8 else 0, dtype)
    body = f"""y, yh, yc = com.microsoft.DynamicQuantizeLSTM<hidden_size=19, direction="{direction}">
               (x, w, r, b, , h, c, p, ws, wz, rs, rz)"""
    model = contributed(body, feed, "y yh yc", **weights)
    assert_same(native(model).run(None, feed), oracle(model).run(None, feed), tolerance=1e-4)


@pytest.mark.parametrize(
    ("flags", "mask", "past"), [("", "ends", ""), ("", "seen", ""), (", unidirectional=1", "", "past")]
)
def test_attention_with_a_quantized_projection(flags, mask, past):
    feed = {"x": codes(2, 5, 12), "ends": np.int32([5, 3]), "past": draw(2, 2, 3, 2, 4)}
    feed["seen"] = np.int32([[1, 1, 1, 1, 1], [1, 0, 1, 1, 0]])
    weights = {"w": codes(12, 36, dtype=np.int8) // 2, "b": draw(36), "ws": np.abs(draw(36)) / 400}
    outputs = "y present" if past else "y"
    body = f"""{outputs.replace(" ", ", ")} = com.microsoft.QAttention<num_heads=3{flags}>
               (x, w, b, s, ws, {mask}, z, wz{past and ", past"})"""
    model = contributed(body, feed, outputs, wz=np.zeros(36, np.int8), **weights, **grids(np.uint8))
    assert_same(native(model).run(None, feed), oracle(model).run(None, feed))


@pytest.mark.parametrize(
    "body",
    [
        "y = ConvInteger(x, w, z, four)",
        "y = QLinearConv(x, s, z, w, s, four, u, z)",
        "y = MatMulInteger(x, x, by_row)",
    ],
)
def test_zero_points_that_onnx_runtime_refuses_work_in_the_fallback_too(body):
    feed = {"x": codes(1, 2, 4, 4)}
    weights = {"w": codes(4, 2, 1, 1), "four": codes(4), "by_row": codes(1, 2, 4, 1)}
    model = model_of(body, feed, **grids(np.uint8) | weights)
    assert_same(native(model, backend="ort").run(None, feed), native(model).run(None, feed))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = ConvInteger<group=0>(x, w)", "group"),
        ("y = ConvInteger<group=3>(x, w)", "group"),
        ("y = ConvInteger(x, w, z, three)", "does not fit"),
        ("y = MatMulInteger(x, x, z, three)", "does not fit"),
        ("y = QLinearConv(x, s, z, w, scales, z, s, z)", "does not fit"),
        ("y = DequantizeLinear(x, scales, three)", "do not fit"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(body, message):
    feed = {"x": codes(1, 2, 4, 4)}
    weights = {"w": codes(4, 2, 1, 1), "three": codes(3), "scales": np.float32([1, 2, 3])}
    model = model_of(body, feed, dynamic=True, **grids(np.uint8) | weights)
    with pytest.raises(skewline.Error, match=message):
        skewline.InferenceSession(model).run(None, feed)


@pytest.fixture(scope="module")
def tower(tmp_path_factory):
    """A file with six residual layers in QDQ form and a dynamic head, a request, and its result."""
    body, weights = requantize("x", "h0", "t, z"), grids(np.uint8)
    for index in range(6):
        nodes, constants = layer(f"w{index}", 256, 256, 1, 1)
        constants[f"w{index}s"] /= 8
        weights |= constants
        body += f""" {nodes} c{index} = Conv(h{index}, w{index}, w{index}b) {requantize(f"c{index}", f"g{index}", "s, z")}
            a{index} = Add(g{index}, h{index}) {requantize(f"a{index}", f"h{index + 1}", "t, z")}"""
    body += " flat = Flatten(h6) q, qs, qz = DynamicQuantizeLinear(flat) y = MatMulInteger(q, head, qz)"
    feed = {"x": 3 * draw(1, 256, 2, 2)}
    model = model_of(body, feed, head=codes(1024, 10, dtype=np.int8), **weights)
    model = onnx.shape_inference.infer_shapes(model)
    path = tmp_path_factory.mktemp("tower") / "tower.onnx"
    onnx.save(model, path)
    return path, feed, ReferenceEvaluator(model).run(None, feed)


@pytest.mark.parametrize("options", [{"stages": 3, "threads": 3}, {"replicas": 2}, {"backend": "auto"}])
def test_stages_and_replicas_give_the_same_bits(tower, options):
    path, feed, want = tower
    for got in native(path, **options).map([feed] * 3):
        assert_same(got, want)


def test_weights_are_streamed_in_8_bits(tower):
    path, feed, want = tower
    session = native(path, max_memory="384KiB")
    assert "piece" in session.describe()
    assert_same(session.run(None, feed), want)


@pytest.mark.parametrize("tool", [skewline.optimize, skewline.outline])
def test_a_rewritten_file_keeps_its_codes_and_its_bits(tower, tool):
    path, feed, want = tower
    model = tool(path)
    assert model.ByteSize() < 1.05 * path.stat().st_size
    assert_same(native(model).run(None, feed), want)


def test_the_parts_of_a_split_give_the_same_bits(tower, tmp_path):
    path, feed, want = tower
    skewline.split(path, tmp_path, stages=3)
    assert_same(native(next(tmp_path.glob("*.conn.json")), threads=3).run(None, feed), want)


def test_ranks_give_the_same_bits(tower, tmp_path):
    path, feed, want = tower
    np.savez(tmp_path / "in.npz", **feed)
    words = ["skewline", "run", path, "--devices", "mpi", "--backend", "native", "--input", "in.npz"]
    subprocess.run(
        ["mpiexec", "-n", "2", *words, "--output", "out.npz"], cwd=tmp_path, check=True, timeout=60
    )
    assert_same([np.load(tmp_path / "out.npz")["y"]], want)
