"""`verify` tells models apart that differ, and not those that only round otherwise."""

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, command, parse


def variant(middle):
    return parse(f"g (float[N,M] x) => (float[?,?] y) {{ a = Tanh(x) b = {middle} y = Neg(b) }}")


@pytest.mark.parametrize(
    ("middle", "how"), [("Abs(a)", "element"), ("Transpose(a)", "float32[5, 2] in the second")]
)
def test_verify_names_the_first_tensor_that_differs(middle, how):
    verdict = skewline.verify(variant("Identity(a)"), variant(middle))
    assert not verdict
    assert verdict.tensor == "b"
    assert how in verdict.description


def test_verify_takes_the_callers_inputs(tmp_path):
    for name, middle in [("a", "Identity(a)"), ("b", "Abs(a)")]:
        onnx.save(variant(middle), tmp_path / f"{name}.onnx")
    np.savez(tmp_path / "positive.npz", x=np.float32([[1, 2]]))
    assert (
        "agree"
        in command(
            "verify", tmp_path / "a.onnx", tmp_path / "b.onnx", "--input", tmp_path / "positive.npz"
        ).stdout
    )
    assert "'b' is the first" in command("verify", tmp_path / "a.onnx", tmp_path / "b.onnx", status=1).stdout


def test_verify_compares_models_that_draw_random_numbers():
    assert skewline.verify(variant("RandomNormalLike(a)"), variant("RandomNormalLike(x)"))
    assert not skewline.verify(variant("RandomNormalLike(a)"), variant("RandomUniformLike(a)"))


def linear(weights, added):
    return parse(
        "g (float[N,4] x) => (float[N,?] y) { p = MatMul(x, w) y = Add(p, added) }", w=weights, added=added
    )


@pytest.mark.parametrize("penalty", [-1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("masked", [1, 20, 39])
def test_masked_scores_hide_no_difference_in_the_others(penalty, masked):
    weights, mask = Draw()(4, 40), np.float32([penalty] * masked + [0] * (40 - masked))
    changed = weights * np.float32([1] * 39 + [1.01])
    assert not skewline.verify(linear(weights, mask), linear(changed, mask))
    assert not skewline.verify(linear(weights, mask), linear(changed, mask), {"x": Draw(1)(1, 4)})


def test_a_column_of_scores_is_not_judged_by_the_coordinates_beside_it():
    weights, none = Draw()(4, 5) * np.float32([3000] * 4 + [1]), np.zeros(5, np.float32)
    changed = weights * np.float32([1] * 4 + [1.01])
    assert not skewline.verify(linear(weights, none), linear(changed, none), {"x": Draw(1)(20, 4)})


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_sums_in_another_order_agree(scale):
    draw = Draw()
    weights = {"u": draw(40, 50) * np.float32(scale), "v": draw(50, 30)}
    a, b = (
        parse(f"g (float[N,M,40] x) => (float[N,M,30] y) {{ {body} }}", **weights)
        for body in ("p = MatMul(x, u) y = MatMul(p, v)", "q = MatMul(u, v) y = MatMul(x, q)")
    )
    assert skewline.verify(a, b)


def test_rounding_beside_ones_is_no_difference():
    basis = np.linalg.qr(Draw()(6, 6))[0]
    text = "g (float x) => (float[6,6] y) {{ s = Sign(x) {} y = Mul(p, s) }}"
    assert skewline.verify(
        parse(text.format("p = MatMul(q, t)"), q=basis, t=basis.T.copy()),
        parse(text.format(""), p=np.eye(6, dtype=np.float32)),
    )


@pytest.mark.parametrize("row", [0, 617, 999])
def test_one_row_of_a_table_is_found(row):
    text = "g (int32[N,S] ids) => (float[?,8] y) { f = Reshape(ids, flat) k = Cast<to=7>(f) y = Gather(table, k) }"
    table = Draw()(1000, 8)
    changed = table.copy()
    changed[row, 3] += 0.1
    assert not skewline.verify(parse(text, table=table, flat=[-1]), parse(text, table=changed, flat=[-1]))


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("float", "y = Relu(x)", "y = Clip(x, zero, twenty)"),
        ("float", "a = ReduceMin(x) r = Sqrt(a) y = Mul(x, r)", "a = ReduceMin(x) r = Log(a) y = Mul(x, r)"),
        ("int64", "y = Mul(x, x)", "y = Identity(x)"),
        ("int64", "y = Abs(x)", "y = Identity(x)"),
    ],
)
def test_inputs_reach_beyond_small_signed_floats_and_flags(kind, first, second):
    bounds = {"zero": np.float32(0), "twenty": np.float32(20)}
    a, b = (parse(f"g ({kind}[30] x) => ({kind}[30] y) {{ {body} }}", **bounds) for body in (first, second))
    assert not skewline.verify(a, b)
    assert skewline.verify(a, a)


def test_results_that_are_all_nan_prove_nothing():
    model = variant("Acosh(a)")
    with pytest.raises(skewline.Error, match="'y' has no finite element on the given inputs"):
        skewline.verify(model, model, {"x": np.float32([[0.5, -1]])})
    hopeless = parse("g (float[N] x) => (float[N] y) { s = Sin(x) h = Sin(s) y = Acosh(h) }")
    with pytest.raises(skewline.Error, match="give verify some of your own"):
        skewline.verify(hopeless, hopeless)


def test_an_unused_initializer_is_no_obstacle():
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }", leftover=Draw()(256))
    assert not skewline.optimize(model, check=True).graph.initializer


def test_the_tolerance_can_be_set(tmp_path):
    weights, none = Draw()(4, 3), np.zeros(3, np.float32)
    a, b = tmp_path / "a.onnx", tmp_path / "b.onnx"
    onnx.save(linear(weights, none), a)
    onnx.save(linear(weights * np.float32(1.001), none), b)
    command("verify", a, b, status=1)
    command("verify", a, b, "--tolerance", "0.002")
    assert not skewline.verify(a, b, tolerance=0.0005)
    assert "from 0 up" in command("verify", a, b, "--tolerance=-1", status=2).stderr


def test_the_check_of_optimize_takes_the_tolerance():
    draw = Draw()
    model = parse(
        "g (float[N,9] x) => (float[N,9] y) { p = Gemm(x, w) y = Mul(p, k) }", w=draw(9, 9), k=draw(9)
    )
    skewline.optimize(model, check=True)
    with pytest.raises(skewline.Error, match="not the same as the original"):
        skewline.optimize(model, check=True, tolerance=0)


def layered(body="a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) y = Sin(c)"):
    return parse(f"g (float[N,4] x) => (float[N,4] y) {{ {body} }}", w=Draw()(4, 4))


def test_verify_takes_a_folder_of_parts(tmp_path):
    onnx.save(layered(), tmp_path / "model.onnx")
    parts = tmp_path / "parts"
    parts.mkdir()
    assert "no .conn.json" in command("verify", tmp_path / "model.onnx", parts, status=1).stderr
    skewline.split(tmp_path / "model.onnx", parts, stages=2)
    assert "agree" in command("verify", tmp_path / "model.onnx", parts).stdout
    other = layered("a = MatMul(x, w) b = Relu(a) c = MatMul(b, w) y = Sin(c)")
    assert skewline.verify(other, parts).tensor == "b"
    onnx.save(other, tmp_path / "other.onnx")
    skewline.split(tmp_path / "other.onnx", parts, stages=2)
    with pytest.raises(skewline.Error, match=r"name one of model\.conn\.json, other\.conn\.json"):
        skewline.verify(other, parts)


@pytest.mark.parametrize("overlap_io", [False, True])
def test_verify_takes_an_exported_pipeline(overlap_io):
    pipeline = skewline.pipeline(layered(), stages=3, overlap_io=overlap_io)
    assert skewline.verify(layered(), pipeline)
    assert skewline.verify(layered(), pipeline, {"x": Draw()(2, 4)})
    assert skewline.verify(pipeline, pipeline)
    assert skewline.verify(layered("a = MatMul(x, w) y = Sin(a)"), pipeline).tensor == "y"
    with pytest.raises(skewline.Error, match="give the pipeline second"):
        skewline.verify(pipeline, layered())


def test_verify_sees_a_pipeline_that_returns_its_results_out_of_order():
    pipeline = skewline.pipeline(layered(), stages=2)
    (last,) = (node for node in pipeline.graph.node if "y" in node.output)
    last.output[0] = "ordered"
    for name, number in {"last": -1, "past_first": -99, "requests": 0}.items():
        pipeline.graph.initializer.append(onnx.numpy_helper.from_array(np.array([number]), name))
    bounds = ["last", "past_first", "requests", "last"]
    pipeline.graph.node.append(onnx.helper.make_node("Slice", ["ordered", *bounds], ["y"]))
    assert "on a stack of 6" in skewline.verify(layered(), pipeline).description


def test_verify_carries_the_states_of_a_pipeline():
    def cell(update):
        return parse(
            "g (float[2,4] x, float[2,4] h, float[2,4] c) => (float[2,4] y, float[2,4] c2, float[2,4] h2)"
            f"{{ a = MatMul(x, w) h2 = Add(a, h) b = Tanh(h2) c2 = {update}(b, c) y = Sin(c2) }}",
            w=Draw()(4, 4),
        )

    pipeline = skewline.pipeline(cell("Sub"), stages=2, carry={"h2": "h", "c2": "c"})
    assert skewline.verify(cell("Sub"), pipeline)
    assert not skewline.verify(cell("Add"), pipeline)


def test_verify_multiplies_bytes_without_saturating():
    weights = np.random.default_rng(0).integers(100, 128, (64, 16), np.int8)
    ports = "g (uint8[3,64] x) => (int32[3,16] y)"
    product = parse(f"{ports} {{ y = MatMulInteger(x, w) }}", w=weights)
    wide = parse(f"{ports} {{ c = Cast<to=6>(x) y = MatMul(c, w) }}", w=weights.astype(np.int32))
    assert skewline.verify(product, wide, {"x": np.full((3, 64), 251, np.uint8)})


def test_an_input_that_sets_the_amount_of_work_is_not_drawn_large():
    """The second model differs only on a length that a large `speed` would give."""

    def model(longest):
        return parse(
            """g (float speed) => (y) {
                size = Abs(speed)  end = Add(size, one)  cut = Min(end, longest)  y = Range(zero, cut, one) }""",
            zero=np.float32(0),
            one=np.float32(1),
            longest=np.float32(longest),
        )

    assert skewline.verify(model(1e6), model(6))
    assert not skewline.verify(model(1e6), model(1))
