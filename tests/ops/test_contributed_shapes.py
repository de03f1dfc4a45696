"""The shapes that are inferred for ONNX Runtime's own operators are those that it computes."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import skewline
from helpers import Draw, command, model_of, oracle

draw = Draw()


def codes(*shape):
    return draw.random.integers(0, 256, shape, dtype=np.uint8)


def ints(*values):
    return np.array(values, np.int32)


GROUPED = "GroupQueryAttention <num_heads = 4, kv_num_heads = 2>"
PAST = {"pk": draw(1, 2, 5, 8), "pv": draw(1, 2, 5, 8)}
NORM = {"x": draw(2, 3, 8), "skip": draw(1, 3, 8), "g": draw(8)}
BLOCKED = "MatMulNBits <K = 40, N = 6, block_size = 16>"
BLOCKS = {"x": draw(2, 3, 40), "w": codes(6, 3, 8), "s": draw(6, 3), "z": codes(6, 2)}
CASES = [
    ("y = Gelu (x)", {"x": draw(2, 3)}),
    ("y = FastGelu (x, b)", {"x": draw(2, 3), "b": draw(3)}),
    ("y = BiasGelu (x, b)", {"x": draw(2, 3), "b": draw(3)}),
    ("y = Inverse (x)", {"x": draw(2, 3, 3)}),
    ('y = CDist <metric = "euclidean"> (a, b)', {"a": draw(2, 3), "b": draw(5, 3)}),
    ("y, m, d, t = SkipLayerNormalization (x, skip, g)", NORM),
    ("y, m, d, t = SkipSimplifiedLayerNormalization (x, skip, g)", NORM),
    (
        'y, m, t = EmbedLayerNormalization (ids, "", words, places, "", g, b)',
        {
            "ids": ints([1, 2, 3], [3, 0, 1]),
            "words": draw(4, 8),
            "places": draw(5, 8),
            "g": draw(8),
            "b": draw(8),
        },
    ),
    ("y = FusedMatMul <transA = 1> (a, b)", {"a": draw(2, 5, 3), "b": draw(5, 4)}),
    (
        "y = FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (a, b)",
        {"a": draw(3, 2, 7, 5), "b": draw(4, 2, 7, 5)},
    ),
    ('y = FusedGemm <transB = 1, activation = "Relu"> (a, b)', {"a": draw(2, 5), "b": draw(4, 5)}),
    (
        'y = FusedConv <strides = [2, 1], activation = "Relu"> (x, w)',
        {"x": draw(1, 2, 9, 8), "w": draw(4, 2, 3, 3)},
    ),
    (f"y = {BLOCKED} (x, w, s, z)", BLOCKS),
    (
        "y = MatMulBnb4 <K = 32, N = 6, block_size = 16, quant_type = 1> (x, w, s)",
        {"x": draw(2, 32), "w": codes(96), "s": draw(12)},
    ),
    *(
        (
            f"y = GatherBlockQuantized <bits = {bits}, block_size = 16> (w, ids, s)",
            {"w": codes(5, 32), "ids": ints([1, 2, 3], [3, 0, 1]), "s": draw(5, 16 // bits)},
        )
        for bits in (4, 8)
    ),
    (
        "y = RotaryEmbedding (x, p, c, s)",
        {"x": draw(2, 3, 16), "p": np.array([0]), "c": draw(9, 4), "s": draw(9, 4)},
    ),
    (
        f'y, nk, nv = {GROUPED} (q, k, v, "", "", last, total)',
        {
            "q": draw(1, 3, 32),
            "k": draw(1, 3, 16),
            "v": draw(1, 3, 16),
            "last": ints(2),
            "total": np.int32(3),
        },
    ),
    *(
        (
            f'y, nk, nv = {GROUPED} (q, "", "", pk, pv, last, total)',
            {"q": draw(1, 1, 64), **PAST, "last": ints(total - 1), "total": np.int32(total)},
        )
        for total in (6, 3)  # the cache grows, or has room to spare
    ),
    (
        'y, nk, nv = MultiHeadAttention <num_heads = 2> (q, k, v, "", "", "", pk, pv)',
        {"q": draw(1, 3, 16), "k": draw(1, 3, 16), "v": draw(1, 3, 16), **PAST},
    ),
    (
        "y = MultiHeadAttention <num_heads = 2> (q, k, v)",
        {"q": draw(1, 3, 16), "k": draw(1, 4, 16), "v": draw(1, 4, 6)},
    ),
    ("y = MultiHeadAttention <num_heads = 2> (q, pk, pv)", {"q": draw(1, 3, 16), **PAST}),
    (
        'y, n = Attention <num_heads = 2> (x, w, b, "", p)',
        {"x": draw(2, 3, 10), "w": draw(10, 24), "b": draw(24), "p": draw(2, 2, 2, 5, 4)},
    ),
    (
        "y = Attention <num_heads = 2, qkv_hidden_sizes = [4, 4, 6]> (x, w, b)",
        {"x": draw(2, 3, 10), "w": draw(10, 14), "b": draw(14)},
    ),
]


def contributed(line, operands):
    """The node as a model. A total length is a constant, since it decides a shape."""
    results, call = line.split(" = ", 1)
    feed = {name: value for name, value in operands.items() if name != "total"}
    constants = {name: value for name, value in operands.items() if name == "total"}
    model = model_of(f"{results} = com.microsoft.{call}", feed, results.replace(",", ""), **constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, feed


def inferred_shapes(model):
    """What `optimize` folds a Shape of each output into."""
    asking = onnx.ModelProto()
    asking.CopyFrom(model)
    for output in asking.graph.output:
        asking.graph.node.append(helper.make_node("Shape", [output.name], [f"{output.name}_shape"]))
        output.name += "_shape"
    folded = skewline.optimize(asking)
    assert {node.op_type for node in folded.graph.node} <= {"Identity", "Constant"}
    return [
        list(shape)
        for shape in oracle(folded).run(
            None,
            {
                value.name: np.zeros(
                    [d.dim_value for d in value.type.tensor_type.shape.dim],
                    helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
                )
                for value in folded.graph.input
            },
        )
    ]


@pytest.mark.parametrize(
    ("line", "operands"), CASES, ids=[line.split()[line.split().index("=") + 1] for line, _ in CASES]
)
def test_shapes_are_those_that_onnx_runtime_computes(line, operands):
    model, feed = contributed(line, operands)
    if "Skip" in line:
        # The library does not compute the statistics on a CPU.
        del model.graph.output[1:3]
        model.graph.node[0].output[1:3] = ["", ""]
    assert inferred_shapes(model) == [list(result.shape) for result in oracle(model).run(None, feed)]


def test_the_simplified_norm_is_known_in_onnxs_own_domain():
    feed = {"x": draw(2, 3, 8), "g": draw(3, 8)}
    model = model_of("y, d = SimplifiedLayerNormalization <axis = 1> (x, g)", feed, "y d")
    assert inferred_shapes(model) == [list(result.shape) for result in oracle(model).run(None, feed)]


@pytest.mark.parametrize(
    ("line", "operands", "flops"),
    [
        (f"y = {BLOCKED} (x, w, s, z)", BLOCKS, 2 * 6 * 40 * 6),
        ("y = FusedMatMul <transA = 1> (a, b)", {"a": draw(2, 5, 3), "b": draw(5, 4)}, 2 * 6 * 5 * 4),
        (
            f'y, nk, nv = {GROUPED} (q, "", "", pk, pv, last, total)',
            {"q": draw(1, 1, 64), **PAST, "last": ints(5), "total": np.int32(6)},
            2 * 2 * 4 * 6 * 8,
        ),
    ],
)
def test_products_count_their_work(tmp_path, line, operands, flops):
    onnx.save(contributed(line, operands)[0], tmp_path / "m.onnx")
    plan = json.loads(command("plan", tmp_path / "m.onnx", "--json", "--backend", "ort").stdout)
    assert plan["stages"][0]["flops"] == flops


@pytest.mark.parametrize(
    ("line", "operands", "complaint"),
    [
        (f"y = {BLOCKED} (x, w, s, z)", BLOCKS | {"x": draw(2, 41)}, "cannot be multiplied"),
        (f"y = {BLOCKED} (x, w, s, z)", BLOCKS | {"w": codes(6, 2, 8)}, "weights must have 144 elements"),
        (f"y = {BLOCKED} (x, w, s, z)", BLOCKS | {"z": codes(9)}, "zero points must have 12 elements"),
        ("y = MatMulNBits <K = 40, N = 6> (x, w, s, z)", BLOCKS, "needs a positive block_size"),
        (
            "y = SkipLayerNormalization (x, skip, g)",
            NORM | {"g": draw(7)},
            r"scale must have the shape \[8\]",
        ),
        ("y = SkipLayerNormalization (x, skip)", NORM, "input 2 is missing"),
        (
            f'y = {GROUPED} (q, "", "", pk, pv, last, total)',
            {"q": draw(1, 1, 128), **PAST, "last": ints(5), "total": np.int32(6)},
            r"past must have the shape \[1, 2, 5, 16\]",
        ),
    ],
)
def test_operands_that_do_not_fit_are_refused(line, operands, complaint):
    with pytest.raises(skewline.ModelError, match=complaint):
        skewline.InferenceSession(contributed(line, operands)[0])
