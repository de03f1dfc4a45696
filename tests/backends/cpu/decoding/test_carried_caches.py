"""Caches of keys and values that a session carries, against a loop around ONNX Runtime."""

import numpy as np
import onnx
import pytest

import skewline
from helpers import assert_same, command, oracle, parse
from language_models import PASTS, SHARED, WIDTH, genai_folder

GUARD = "n = IsNaN(p)  w = Where(n, zero, p)"
PLAIN = "w = Identity(p)"


def attention(masking="m = Add(t, mask)", weighing=PLAIN, mask="[b, 1, n, all]", more_outputs=""):
    return parse(
        f"""g (float[b, 4, n, 8] q, float[b, 2, n, 8] k, float[b, 2, n, 8] v, float[b, 2, past, 8] pk,
               float[b, 2, past, 8] pv, float{mask} mask)
        => (float[b, 4, n, 8] y, float[b, 2, ?, 8] keys, float[b, 2, ?, 8] values {more_outputs}) {{
        keys = Concat<axis = -2>(pk, k)  values = Concat<axis = 2>(pv, v)
        ka = Unsqueeze(keys, two)  kb = Expand(ka, repeats)  kc = Reshape(kb, heads)  kd = Mul(kc, half)
        va = Unsqueeze(values, two)  vb = Expand(va, repeats)  vc = Reshape(vb, heads)
        kt = Transpose<perm = [0, 1, 3, 2]>(kd)  s = MatMul(q, kt)  t = Div(s, three)
        {masking}  p = Softmax(m)  {weighing}  y = MatMul(w, vc) }}""",
        front=np.array([0]),
        last=np.array([-1]),
        two=np.array([2]),
        repeats=np.array([1, 1, 2, 1, 1]),
        heads=np.array([0, 4, -1, 8]),
        zero=np.float32(0),
        half=np.float32(0.5),
        three=np.float32(3),
    )


def is_in_place(model, folder):
    onnx.save(model, folder / "m.onnx")
    command(
        "plan",
        folder / "m.onnx",
        "--carry",
        "keys=pk",
        "--carry",
        "values=pv",
        "--dump-passes",
        folder / "passes",
    )
    return "JoinedAttention" in next((folder / "passes").glob("*lower-and-fuse*")).read_text()


def check_steps(model, draw, mask_for, **options):
    session = skewline.InferenceSession(
        model, carry={"keys": "pk", "values": "pv"}, backend="native", **options
    )
    reference, past = oracle(model), {"pk": draw(2, 2, 3, 8), "pv": draw(2, 2, 3, 8)}
    for step, tokens in enumerate([27, 1, 1, 1, 1, 110, 1]):
        feed = {"q": draw(2, 4, tokens, 8), "k": draw(2, 2, tokens, 8), "v": draw(2, 2, tokens, 8)}
        feed["mask"] = mask_for(tokens, past["pk"].shape[2] + tokens)
        wanted = reference.run(None, feed | past)
        names = None if step % 3 == 2 else ["y"]
        got = session.run(names, feed | (past if step == 0 else {}))
        assert_same(got, wanted[: len(got)])
        for array in got:
            array.fill(7)
        past = {"pk": wanted[1], "pv": wanted[2]}


def hiding(draw, hidden):
    def mask_for(tokens, keys):
        mask = np.where(draw(2, 1, tokens, keys) > 0.5, hidden, draw(2, 1, tokens, keys)).astype(np.float32)
        mask[1, 0, 0] = hidden
        return mask

    return mask_for


@pytest.mark.parametrize("weighing", [PLAIN, GUARD])
@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_the_mask_is_kept_whatever_it_hides(weighing, hidden, draw, tmp_path, vector_target):
    model = attention(weighing=weighing)
    assert is_in_place(model, tmp_path)
    check_steps(model, draw, hiding(draw, hidden), threads=2)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("[all]", lambda n, keys: (keys,)),
        ("[4, n, all]", lambda n, keys: (4, n, keys)),
        ("[b, 1, 1, all]", lambda n, keys: (2, 1, 1, keys)),
        ("[n, all]", lambda n, keys: (n, 1)),
    ],
)
def test_masks_that_broadcast(declared, shape, draw, tmp_path):
    model = attention("m = Add(mask, t)", mask=declared)
    assert is_in_place(model, tmp_path)
    check_steps(model, draw, lambda *sizes: draw(*shape(*sizes)))


@pytest.mark.parametrize(
    "cutting",
    [
        "c = Slice(mask, front, end, last)",
        "h = Less(mask, zero)  i = Slice(h, front, end, last)  c = Where(i, three, half)",
    ],
)
def test_a_mask_that_is_cut_to_the_keys(cutting, draw, tmp_path):
    model = attention(f"end = Shape<start = 2, end = 3>(kc)  {cutting}  m = Add(t, c)")
    assert is_in_place(model, tmp_path)
    check_steps(model, draw, lambda tokens, keys: draw(2, 1, tokens, keys + 5))


@pytest.mark.parametrize(
    "change",
    [
        {"masking": "u = Add(t, mask)  m = Mul(u, three)"},
        {"masking": "u = Add(t, mask)  m = Add(u, t)"},
        {"masking": "c = Less(mask, zero)  m = Where(c, t, mask)"},
        {"weighing": "n = IsNaN(p)  w = Where(n, half, p)"},
        {"more_outputs": ", float[b, 4, n, ?] p"},
    ],
)
def test_near_misses_keep_their_meaning(change, draw, tmp_path):
    model = attention(**change)
    assert not is_in_place(model, tmp_path)
    check_steps(model, draw, hiding(draw, -9))


def test_under_a_memory_budget(draw):
    check_steps(attention(), draw, hiding(draw, -9), max_memory="8MiB")


@pytest.mark.parametrize("options", [{}, {"stages": 2}, {"devices": "ort:cpu"}])
def test_a_language_model_that_fails_a_request_goes_on_from_before_it(options, tmp_path):
    file = genai_folder(tmp_path) / "model.onnx"
    carry = {f"present.{name}": f"past_key_values.{name}" for name in PASTS}
    session, reference = skewline.InferenceSession(file, carry=carry, **options), oracle(file)
    past = dict.fromkeys(carry.values(), np.zeros((1, SHARED, 0, WIDTH), np.float32))
    length = 0
    for ids in [list(range(30)), [5], [6], [7], [8, 9, 10]]:
        feed = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, length + len(ids)), np.int64)}
        if length > 0:
            with pytest.raises(skewline.Error):
                session.run(None, feed | {"input_ids": np.full((1, len(ids)), 999)})
        logits, *presents = reference.run(None, feed | past)
        assert_same(session.run(["logits"], feed | (past if length == 0 else {})), [logits], 1e-4)
        past, length = dict(zip(past, presents, strict=True)), length + len(ids)
