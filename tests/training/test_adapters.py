"""Low-rank adapters, against the same training written out in NumPy, and against ONNX Runtime once saved."""

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, command, oracle, parse
from training.networks import (
    assert_weights_close,
    assert_weights_equal,
    language_model,
    perceptron,
    perceptron_gradients,
    points,
    texts,
)

SGD = {"optimizer": "sgd", "momentum": 0, "learning_rate": 0.3}


def stored(model):
    model = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    return {weight.name: onnx.numpy_helper.to_array(weight) for weight in model.graph.initializer}


def cross_entropy(logits, labels):
    chances = logits - np.log(np.exp(logits.astype(np.float64)).sum(-1, keepdims=True))
    return -np.take_along_axis(chances, np.maximum(labels, 0)[..., None], -1)[labels >= 0].mean()


def test_adapters_follow_numpy_and_are_merged(tmp_path):
    frozen = stored(perceptron())
    trainer = skewline.Trainer(perceptron(), lora=2, lora_alpha=3, **SGD)
    own = {name: value.astype(np.float64) for name, value in trainer.weights().items()}
    assert {name: value.shape for name, value in own.items()} == {
        "w1.lora_A": (6, 2),
        "w1.lora_B": (2, 7),
        "w2.lora_A": (7, 2),
        "w2.lora_B": (2, 5),
    }
    assert -(6**-0.5) < own["w1.lora_A"].min() < 0 < own["w1.lora_A"].max() < 6**-0.5

    def merged():
        first, second = (1.5 * own[f"{w}.lora_A"] @ own[f"{w}.lora_B"] for w in ("w1", "w2"))
        return frozen | {"w1": frozen["w1"] + first, "w2": frozen["w2"] + second.T}

    for seed in range(5):
        loss, gradients = perceptron_gradients(merged(), points(seed))
        assert trainer.step(points(seed)) == pytest.approx(loss, rel=1e-5)
        for name, whole in ("w1", gradients["w1"]), ("w2", gradients["w2"].T):
            down, up = own[f"{name}.lora_A"], own[f"{name}.lora_B"]
            own[f"{name}.lora_A"] = down - 0.3 * 1.5 * whole @ up.T
            own[f"{name}.lora_B"] = up - 0.3 * 1.5 * down.T @ whole
    assert_weights_close(trainer.weights(), own)
    trainer.save(tmp_path / "merged.onnx")
    assert_weights_close(stored(tmp_path / "merged.onnx"), merged())
    assert len(onnx.load(tmp_path / "merged.onnx").graph.node) == 3


@pytest.mark.parametrize(("wrt", "adapters", "unmerged"), [((), 16, 0), (["wq*", "words"], 5, 2)])
def test_a_tied_weight_gets_an_adapter_only_if_chosen_and_keeps_it_apart(tmp_path, wrt, adapters, unmerged):
    trainer = skewline.Trainer(language_model(), lora=3, wrt=wrt, dropout=False, stages=2, **SGD)
    batch = texts(0)
    losses = [trainer.step(batch) for _ in range(3)]
    assert len(trainer.weights()) == 2 * adapters
    trainer.save(tmp_path / "m.onnx")
    saved = stored(tmp_path / "m.onnx")
    assert sum(".lora_" in name for name in saved) == unmerged
    np.testing.assert_array_equal(saved["words"], stored(language_model())["words"])
    logits = oracle(tmp_path / "m.onnx").run(None, {"tokens": batch["tokens"]})[0]
    assert cross_entropy(logits, batch["target"]) == pytest.approx(trainer.step(batch), rel=1e-5)
    assert cross_entropy(logits, batch["target"]) < losses[0]


def decoder(is_quantized):
    """As onnxruntime-genai writes one. Both forms have the same numbers."""
    draw = Draw(7)
    weights = {"words": draw(23, 32), "gain": 1 + draw(32) / 4, "last_gain": 1 + draw(32) / 4}
    weights |= {"cosines": np.cos(angles := draw(16, 8)), "sines": np.sin(angles)}

    def product(result, data, columns):
        codes, scales = draw.random.integers(16, size=(columns, 2, 16), dtype=np.uint8), draw(columns, 2) / 40
        if not is_quantized:
            weights[f"{result}_w"] = ((codes - np.float32(8)) * scales[..., None]).reshape(columns, 32).T
            return f"{result} = MatMul({data}, {result}_w)"
        weights.update({f"{result}_w": codes[..., ::2] | codes[..., 1::2] << 4, f"{result}_s": scales})
        sizes = f"K=32, N={columns}, bits=4, block_size=16"
        return f"{result} = com.microsoft.MatMulNBits<{sizes}>({data}, {result}_w, {result}_s)"

    body = f"""e = Gather(words, tokens)  n = SimplifiedLayerNormalization(e, gain)  {product("qkv", "n", 64)}
        seen = ReduceSum<keepdims=0>(mask, one)  last = Sub(seen, one)  lengths = Cast<to=6>(last)
        all = Shape<start=1>(mask)  total = Cast<to=6>(all)
        a, keys, values = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1, do_rotary=1>(
            qkv, , , past_key, past_value, lengths, total, cosines, sines)
        {product("o", "a", 32)}  h = com.microsoft.SkipSimplifiedLayerNormalization(e, o, last_gain)
        {product("logits", "h", 23)}"""
    model = parse(
        f"""g (int64[n, s] tokens, int64[n, t] mask, float[n, 1, p, d] past_key, float[n, 1, p, d] past_value)
            => (float[n, s, 23] logits, float[n, 1, t, d] keys, float[n, 1, t, d] values) {{ {body} }}""",
        imports=', "com.microsoft": 1',
        one=np.int64([1]),
        **weights,
    )
    attention = next(node for node in model.graph.node if node.op_type == "GroupQueryAttention")
    for slot, kind in enumerate(["key", "value"]):
        model.graph.input[2 + slot].name = attention.input[3 + slot] = f"past_key_values.0.{kind}"
    return model


def padded_texts():
    batch, mask = texts(0, 4, 7), np.arange(7) < np.int64([[7], [4], [7], [6]])
    return batch | {"mask": mask.astype(np.int64), "target": np.where(mask, batch["target"], -100)}


def test_a_quantized_decoder_trains_as_its_float_twin_does(tmp_path):
    batch = padded_texts()
    quantized, twin = (skewline.Trainer(decoder(form), lora=4, **SGD) for form in (True, False))
    losses = [[trainer.step(batch) for _ in range(5)] for trainer in (quantized, twin)]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert losses[0][-1] < 0.98 * losses[0][0]
    assert "Frozen: 4608 numbers in 6 weights" in quantized.describe()
    assert "Frozen: 4608 numbers in 6 weights" in twin.describe()

    feed = {name: batch[name] for name in ("tokens", "mask")}
    feed |= {f"past_key_values.0.{kind}": np.zeros((4, 1, 0, 16), np.float32) for kind in ("key", "value")}
    for trainer, adapters in (quantized, 6), (twin, 0):
        trainer.save(tmp_path / "m.onnx")
        assert sum(".lora_" in name for name in stored(tmp_path / "m.onnx")) == adapters
        loss = cross_entropy(oracle(tmp_path / "m.onnx").run(["logits"], feed)[0], batch["target"])
        assert trainer.validate(batch).loss == pytest.approx(loss, rel=1e-5)
        assert trainer.step(batch) == pytest.approx(loss, rel=1e-5)


def test_a_cache_that_is_joined_by_concat_starts_empty():
    body = "k = MatMul(x, w)  all = Concat<axis=2>(past, k)  y = ReduceMean<keepdims=0>(all, axes)"
    weights = {"w": Draw()(3, 4), "axes": np.int64([1, 2])}
    model = parse(
        f"g (float[n, 2, s, 3] x, float[n, 2, p, 4] past) => (float[n, 4] y) {{ {body} }}", **weights
    )
    model.graph.input[1].name = model.graph.node[1].input[0] = "past_key_values.0.key"
    batch = {"x": Draw(1)(5, 2, 6, 3), "target": np.int64([0, 3, 1, 2, 2])}
    wanted = cross_entropy((batch["x"] @ weights["w"]).mean((1, 2)), batch["target"])
    assert skewline.Trainer(model, lora=1).step(batch) == pytest.approx(wanted, rel=1e-5)


def test_dequantized_weights_keep_their_codes_and_can_be_adapted_twice(tmp_path):
    draw = Draw()
    codes = draw.random.integers(-127, 128, (5, 6), dtype=np.int8)
    body = "w = DequantizeLinear<axis=0>(q, s)  y = Gemm<transB=1, alpha=0.5>(x, w)"
    path, batch = tmp_path / "m.onnx", points(0)
    onnx.save(parse(f"g (float[n, 6] x) => (float[n, 5] y) {{ {body} }}", q=codes, s=draw(5) / 99), path)
    for rounds in 1, 2:
        trainer = skewline.Trainer(path, lora=2, **SGD)
        before = [trainer.step(batch) for _ in range(3)]
        trainer.save(path)
        assert sum(".lora_" in name for name in stored(path)) == 2 * rounds
        np.testing.assert_array_equal(stored(path)["q"], codes)
        loss = cross_entropy(oracle(path).run(None, {"x": batch["x"]})[0], batch["target"])
        assert before[0] > loss == pytest.approx(trainer.step(batch), rel=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "h = local.layer(x)  y = local.layer(h)",
        "h = local.layer(x)  y = MatMul(h, w)",
        "codes = Cast<to=6>(w)  rounded = Cast<to=1>(codes)  y = MatMul(x, rounded)",
    ],
)
def test_saving_loses_no_adapter_to_a_shared_name_or_a_cast(tmp_path, body):
    layer = """<domain: "local", opset_import: ["": 21]> layer (a) => (b) {
        w = Constant<value=float[2, 2] {1, -0.5, 0.25, 2}>()  b = MatMul(a, w) }"""
    graph = f"g (float[n, 2] x) => (float[n, 2] y) {{ {body} }} {layer}"
    model = parse(graph, imports=', "local": 1', w=np.float32([[1.5, -2.5], [-1.5, 0.5]]))
    batch = {"x": Draw()(6, 2), "target": np.int64([0, 1, 1, 0, 1, 0])}
    trainer = skewline.Trainer(model, lora=2, **SGD)
    for _ in range(3):
        trainer.step(batch)
    trainer.save(tmp_path / "m.onnx")
    loss = cross_entropy(oracle(tmp_path / "m.onnx").run(None, {"x": batch["x"]})[0], batch["target"])
    assert trainer.step(batch) == pytest.approx(loss, rel=1e-5)


def test_the_command_resumes_from_a_checkpoint_of_adapters(tmp_path):
    onnx.save(perceptron(), tmp_path / "m.onnx")
    np.savez(tmp_path / "data.npz", **points(0))
    train = ["train", tmp_path / "m.onnx", "--data", tmp_path / "data.npz", "--lora", 2, "--wrt", "w2"]
    command(*train, "--output", tmp_path / "whole.onnx", "--steps", 4)
    for steps in 2, 4:
        flags = ["--checkpoint", tmp_path / "state", "--resume", "--steps", steps]
        command(*train, "--output", tmp_path / "resumed.onnx", *flags)
    assert_weights_equal(stored(tmp_path / "resumed.onnx"), stored(tmp_path / "whole.onnx"))
    changed = {
        name for name, w in stored(perceptron()).items() if (w != stored(tmp_path / "whole.onnx")[name]).any()
    }
    assert changed == {"w2"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lora": 2, "wrt": "b1"}, "no product with a weight of the model matches 'b1'"),
        ({"lora": 10**6}, "rank between 1 and"),
        ({"lora_alpha": 8}, "rank between 1 and"),
        ({"lora": 2, "lora_alpha": -1}, "alpha"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(skewline.OptionError, match=message):
        skewline.Trainer(perceptron(), **options)
