"""A recurrent model whose state is made early, and which can fail at its start and at its end."""

import numpy as np
import pytest

import skewline
from helpers import Draw, assert_same, oracle, parse


def cell():
    layers = " ".join(f"p{k} = MatMul(t{k}, w{k})  t{k + 1} = Tanh(p{k})" for k in range(1, 12))
    return parse(
        f"""g (float[3, 64] x, float[1, 64] h, int64[1] early, int64[1] late) => (float[1, 1] y, float[1, 64] next) {{
            row = Gather(x, early)  a = MatMul(h, w0)  b = Add(a, row)  next = Tanh(b)  t1 = Neg(next)
            {layers}  y = Gather<axis = 1>(t12, late) }}""",
        **{f"w{k}": Draw(k)(64, 64) / 8 for k in range(12)},
    )


def assert_failures_leave_the_state(session):
    """Requests are in flight behind each that fails, and one of those that fail brings a state of its own."""
    draw, reference = Draw(99), oracle(cell())
    feeds = [{"x": draw(3, 64), "early": np.array([k % 3]), "late": np.array([k])} for k in range(40)]
    failing = {5: "late", 6: "late", 11: "early", 20: "late", 21: "early", 39: "late"}
    for index, name in failing.items():
        feeds[index][name] = np.array([999])
    for index in 0, 20, 30:
        feeds[index]["h"] = draw(1, 64)
    state = None
    for index, future in enumerate([session.submit(feed) for feed in feeds]):
        if index in failing:
            with pytest.raises(skewline.Error, match="999 is out of range"):
                future.result()
        else:
            y, state = reference.run(None, {"h": state} | feeds[index])
            assert_same(future.result(), [y, state], 1e-4)
    assert_same(session.run(None, feeds[1]), reference.run(None, {"h": state} | feeds[1]), 1e-4)
