import subprocess
import sys
from pathlib import Path

SCRIPT = """
import os, threading
import numpy as np, pytest, skewline
from helpers import Draw, assert_same, model_of, oracle

def nested(depth):
    if depth == 0:
        return "y0 = Exp(x)"
    return f'''y{depth} = If(flag) <then_branch = a{depth} () => (float[] y{depth - 1}) {{ {nested(depth - 1)} }},
                                    else_branch = b{depth} () => (float[] z{depth}) {{ z{depth} = Neg(x) }}>'''

draw = Draw()
feed = {"x": draw(1, 8, 9, 9), "flag": np.array(True)}
body = nested(14) + " c = Conv<group = 2>(y14, w) e = Tanh(c) y = Add(e, c)"
model = model_of(body, feed, w=draw(8, 4, 3, 3))
want, encoded, got = oracle(model).run(None, feed), model.SerializeToString(), []

def work():
    with pytest.raises(skewline.ModelError):
        skewline.InferenceSession(b"no model")
    with skewline.InferenceSession(encoded, threads=1) as session:
        got.extend([session.run(None, feed), session.submit(feed).result()])

# Arm allows no stack under 128 KiB.
threading.stack_size(max(48 << 10, os.sysconf("SC_THREAD_STACK_MIN")))
worker = threading.Thread(target=work)
worker.start()
worker.join()
assert_same(got, [want, want])
"""


def test_a_thread_with_a_small_stack_can_open_and_run_a_session():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True, cwd=Path(__file__).parents[1], timeout=120)
