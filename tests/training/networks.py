"""Small networks to train, and training written out in NumPy."""

import numpy as np

import skewline
from helpers import Draw, parse

CLASSES = 5
WORDS = 23


def perceptron():
    draw = Draw(2)
    return parse(
        f"""g (float[n, 6] x) => (float[n, {CLASSES}] y, float[n, 7] hidden) {{
            p = Gemm(x, w1, b1)  hidden = Tanh(p)  y = Gemm <transB = 1> (hidden, w2, b2) }}""",
        w1=draw(6, 7) / 2,
        b1=draw(7),
        w2=draw(CLASSES, 7) / 2,
        b2=draw(CLASSES),
    )


def points(seed, count=12):
    draw = Draw(100 + seed)
    return {"x": draw(count, 6), "target": draw.random.integers(CLASSES, size=count)}


def perceptron_gradients(weights, batch):
    """The mean loss and its gradients: of cross-entropy for labels, and otherwise of the squared error."""
    x, target = batch["x"].astype(np.float64), batch["target"]
    hidden = np.tanh(x @ weights["w1"] + weights["b1"])
    y = hidden @ weights["w2"].T + weights["b2"]
    if target.dtype.kind == "f":
        loss, dy = np.mean((y - target) ** 2), 2 * (y - target) / y.size
    else:
        chances = np.exp(y) / np.exp(y).sum(1, keepdims=True)
        wanted = np.arange(CLASSES) == target[:, None]
        loss = -np.log(chances[wanted]).mean()
        dy = (chances - wanted) * wanted.any(1, keepdims=True) / wanted.sum()
    dp = dy @ weights["w2"] * (1 - hidden**2)
    return loss, {"w1": x.T @ dp, "b1": dp.sum(0), "w2": dy.T @ hidden, "b2": dy.sum(0)}


def language_model(layers=4, width=16):
    """Attention, dropout and normalization in each layer. The embedding is also the last product's weight."""
    draw = Draw(3)
    weights = {"words": draw(WORDS, width) / 2}
    body = "h0 = Gather(words, tokens)"
    for i in range(layers):
        weights |= {f"{name}{i}": draw(width, width) / width**0.5 for name in ("wq", "wk", "wv", "wo")}
        weights |= {f"gain{i}": 1 + draw(width) / 4, f"bias{i}": draw(width) / 4}
        body += f"""
            n{i} = LayerNormalization(h{i}, gain{i}, bias{i})
            q{i} = MatMul(n{i}, wq{i})  k{i} = MatMul(n{i}, wk{i})  v{i} = MatMul(n{i}, wv{i})
            t{i} = Transpose <perm = [0, 2, 1]> (k{i})  s{i} = MatMul(q{i}, t{i})  m{i} = Mul(s{i}, scale)
            p{i} = Softmax(m{i})  a{i} = MatMul(p{i}, v{i})  g{i} = Gelu(a{i})  o{i} = MatMul(g{i}, wo{i})
            d{i} = Dropout(o{i}, ratio)  h{i + 1} = Add(d{i}, h{i})"""
    return parse(
        f"""g (int64[n, seq] tokens) => (float[n, seq, {WORDS}] y) {{
            {body}  back = Transpose(words)  y = MatMul(h{layers}, back) }}""",
        scale=np.float32(width**-0.5),
        ratio=np.float32(0.2),
        **weights,
    )


def texts(seed, count=8, length=5):
    tokens = np.random.default_rng(seed).integers(WORDS, size=(count, length))
    return {"tokens": tokens, "target": np.where(tokens % 5 == 0, -100, (tokens * 3 + 1) % WORDS)}


def image_model(layers=3):
    """Residual convolutions with batch normalization."""
    draw = Draw(4)
    weights = {"stem": draw(4, 2, 3, 3) / 4, "head": draw(4, CLASSES)}
    body = "h0 = Conv(image, stem)"
    for i in range(layers):
        weights |= {f"k{i}": draw(4, 4, 3, 3) / 6, f"gain{i}": 1 + draw(4) / 4, f"bias{i}": draw(4) / 4}
        weights |= {f"mean{i}": draw(4) / 4, f"variance{i}": 1 + draw(4) ** 2}
        body += f"""
            c{i} = Conv <pads = [1, 1, 1, 1]> (h{i}, k{i})
            n{i} = BatchNormalization <momentum = 0.8> (c{i}, gain{i}, bias{i}, mean{i}, variance{i})
            s{i} = Add(n{i}, h{i})  h{i + 1} = Relu(s{i})"""
    return parse(
        f"""g (float[n, 2, 8, 8] image) => (float[n, {CLASSES}] y) {{
            {body}  m = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (h{layers})
            a = GlobalAveragePool(m)  f = Flatten(a)  y = MatMul(f, head) }}""",
        **weights,
    )


def images(seed, count=8):
    draw = Draw(200 + seed)
    return {"image": draw(count, 2, 8, 8), "target": draw.random.integers(CLASSES, size=count)}


NETWORKS = {"language": (language_model, texts), "image": (image_model, images)}


def trained(network, steps=4, **options):
    """The trainer after so many steps, and their losses."""
    make, batch = NETWORKS[network]
    trainer = skewline.Trainer(make(), **{"optimizer": "sgd", "learning_rate": 0.05} | options)
    return trainer, [trainer.step(batch(seed)) for seed in range(steps)]


def assert_weights_close(got, want, tolerance=2e-5):
    assert set(got) == set(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=0, atol=tolerance, err_msg=name)


def assert_weights_equal(got, want):
    assert set(got) == set(want)
    for name in want:
        assert got[name].tobytes() == want[name].tobytes(), name
