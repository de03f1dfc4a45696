"""ONNX Runtime's fused operators on our kernels, against its own kernels."""

import numpy as np
import pytest
from onnx import helper

import skewline
from helpers import Draw, assert_same, model_of, oracle

draw = Draw()
X = draw(2, 5, 12)


def contributed(body, feed, outputs="y", opset=21, dynamic=False, **weights):
    model = model_of(body.replace("ms.", "com.microsoft."), feed, outputs, opset, dynamic, **weights)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def native(model):
    return skewline.InferenceSession(model, backend="native", threads=1)


def check(body, feed, outputs="y", opset=21, like=None, **weights):
    """`like` is what the node equals, where ONNX Runtime has no kernel for a CPU."""
    want = oracle(contributed(like or body, feed, outputs, opset, **weights)).run(None, feed)
    for dynamic in (False, True):
        assert_same(native(contributed(body, feed, outputs, opset, dynamic, **weights)).run(None, feed), want)


@pytest.mark.parametrize(
    ("body", "like"),
    [
        ("y = ms.Gelu(x)", None),
        ("y = ms.FastGelu(x)", None),
        ("y = ms.FastGelu(x, a)", None),
        ("y = ms.BiasGelu(x, a)", None),
        ("y = ms.BiasAdd(x, a, r)", "y = Sum(x, a, r)"),
        (
            "y = ms.BiasSplitGelu(x, a)",
            "s = Add(x, a)  p, q = Split<axis = 2, num_outputs = 2>(s)  g = Gelu(q)  y = Mul(p, g)",
        ),
        ("y = ms.GemmFastGelu(x, w, a)", "p = MatMul(x, w)  y = ms.FastGelu(p, a)"),
        ("y = SimplifiedLayerNormalization<epsilon = 0.1>(x, a)", None),
        ("y = ms.FusedMatMul<alpha = 0.3, transB = 1>(x, r)", None),
        ("y = ms.FusedMatMul<transA = 1, transBatchA = 1, transBatchB = 1>(x, r)", None),
    ],
)
def test_activations_and_products(body, like):
    check(body, {"x": X, "r": draw(2, 5, 12)}, like=like, a=draw(12), w=draw(12, 12))


@pytest.mark.parametrize(
    "call",
    [
        "ms.SkipLayerNormalization(x, r, a)",
        "ms.SkipLayerNormalization<epsilon = 0.1>(x, r, a, b, c)",
        "ms.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, r, a, b)",
    ],
)
def test_a_skip_norm_gives_its_sum_too(call):
    check(f'y, "", "", s = {call}', {"x": X, "r": draw(2, 5, 12)}, "y s", a=draw(12), b=draw(12), c=draw(12))


def test_a_layer_norm_from_before_onnx_had_one():
    body = "n = LayerNormalization<epsilon = 0.1>(x, a, b)  g = Relu(n)  y = LayerNormalization<axis = 2>(g, b, a)"
    check(body, {"x": X}, opset=12, a=draw(12), b=draw(12))


def test_a_group_norm_has_its_channels_last():
    check(
        "y, s = ms.SkipGroupNorm<groups = 3, activation = 1>(x, a, b, r, c)",
        {"x": draw(2, 3, 4, 6), "r": draw(2, 6)},
        "y s",
        like="""axes = Constant<value_ints = [1, 2]>()  u = Unsqueeze(r, axes)  s = Sum(x, u, c)
                t = Transpose<perm = [0, 3, 1, 2]>(s)  n = GroupNormalization<num_groups = 3>(t, a, b)
                back = Transpose<perm = [0, 2, 3, 1]>(n)  gate = Sigmoid(back)  y = Mul(back, gate)""",
        a=draw(6),
        b=draw(6),
        c=draw(6),
    )


@pytest.mark.parametrize(
    "activation",
    ['"Relu"', '"Clip", activation_params = [-0.5, 1.0]', '"HardSigmoid", activation_params = [0.3, 0.4]'],
)
def test_a_fused_convolution_adds_before_it_activates(activation):
    body = f"y = ms.FusedConv<pads = [1, 1, 1, 1], activation = {activation}>(x, w, b, z)"
    check(body, {"x": draw(1, 3, 5, 4), "z": draw(1, 2, 5, 4)}, w=draw(2, 3, 3, 3), b=draw(2))


def test_a_fused_gemm_names_its_parameters():
    body = (
        'y = ms.FusedGemm<transB = 1, beta = 2.0, activation = "LeakyRelu", activation_alpha = 0.3>(x, w, b)'
    )
    check(body, {"x": draw(3, 5)}, w=draw(4, 5), b=draw(4))


def test_embeddings():
    ids = draw.random.integers(7, size=(2, 5), dtype=np.int32)
    check(
        "y, n, s = ms.EmbedLayerNormalization(ids, kinds, words, places, segments, a, b, mask)",
        {"ids": ids, "kinds": ids % 2, "mask": np.int32([[1, 1, 1, 0, 0], [1] * 5])},
        "y n s",
        words=draw(7, 12),
        places=draw(9, 12),
        segments=draw(2, 12),
        a=draw(12),
        b=draw(12),
    )


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [np.array([3]), np.array([[0, 4, 2, 8, 1], [7, 7, 0, 1, 2]])])
@pytest.mark.parametrize(
    ("x", "attributes", "pairs"),
    [(X, "", 3), (X, ", num_heads = 2, rotary_embedding_dim = 4", 2), (draw(2, 3, 5, 4), "", 2)],
)
def test_rotation(interleaved, positions, x, attributes, pairs):
    body = f"y = ms.RotaryEmbedding<interleaved = {interleaved}{attributes}>(x, p, c, s)"
    check(body, {"x": x, "p": positions}, c=draw(9, pairs), s=draw(9, pairs))


MASKS = {
    "ends": np.int32([3, 5]),
    "ends and starts": np.int32([4, 5, 1, 2]),
    "keys": np.int32([[1, 1, 0, 1, 0], [1, 0, 1, 1, 1]]),
    "pairs": np.int32(draw(2, 5, 5) > -0.5),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_with_each_kind_of_mask(mask):
    body = 'y = ms.Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6]>(x, w, b, mask, "", bias)'
    check(body, {"x": X, "mask": MASKS[mask], "bias": draw(1, 2, 5, 5)}, w=draw(12, 14) / 3, b=draw(14))


def test_causal_attention_continues_its_past():
    body = 'y, present = ms.Attention<num_heads = 3, unidirectional = 1, scale = 0.3>(x, w, b, "", past)'
    check(body, {"x": X, "past": draw(2, 2, 3, 7, 4)}, "y present", w=draw(12, 36) / 3, b=draw(36))


def test_multiple_heads_with_a_past_and_a_mask():
    feed = {"x": X, "k": draw(2, 5, 12), "v": draw(2, 5, 12), "pk": draw(2, 3, 2, 4), "pv": draw(2, 3, 2, 4)}
    check(
        'y, nk, nv = ms.MultiHeadAttention<num_heads = 3, unidirectional = 1>(x, k, v, b, mask, "", pk, pv)',
        feed | {"mask": np.int32([[1, 0, 1, 1, 1, 0, 1], [1] * 7])},
        "y nk nv",
        b=draw(36),
    )


def test_multiple_heads_across_keys_that_come_by_head():
    feed = {"x": X, "k": draw(2, 3, 7, 4), "v": draw(2, 3, 7, 4)}
    check("y = ms.MultiHeadAttention<num_heads = 3>(x, k, v, b)", feed, b=draw(36))


def test_half_precision():
    body = "n = ms.SkipLayerNormalization(x, x, a, b)  y = ms.FastGelu(n, a)"
    halves = {"x": np.float16(X), "a": np.float16(draw(12)), "b": np.float16(draw(12))}
    floats = {name: np.float32(value) for name, value in halves.items()}
    [want] = oracle(contributed(body, floats)).run(None, floats)
    assert_same(native(contributed(body, halves)).run(None, halves), [np.float16(want)], 2e-3)
