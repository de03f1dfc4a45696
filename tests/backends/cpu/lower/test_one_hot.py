"""A product of one-hot rows is a Gather only where that gives the same."""

import numpy as np
import pytest

import skewline
from helpers import Draw, assert_same, command, model_of, oracle

IDS = np.int32([[3, 0, 6, 7], [-1, 5, -7, 2**31 - 1]])[..., None]
CLASSES, TABLE = np.arange(7, dtype=np.int32), Draw()(7, 5)
INFINITE = np.where(CLASSES[:, None] == 2, np.inf, TABLE).astype(np.float32)


@pytest.mark.parametrize(
    ("operands", "ids", "classes", "table", "gathers"),
    [
        ("x, c", IDS, CLASSES[None, None], TABLE, True),
        ("c, x", IDS.astype(np.int64), CLASSES.astype(np.int64), TABLE, True),
        ("x, c", IDS[0, 0], CLASSES, TABLE, True),
        ("x, c", IDS[0], CLASSES[None, None], TABLE, False),
        ("x, c", IDS, CLASSES[::-1], TABLE, False),
        ("x, c", IDS.repeat(7, 2), CLASSES, TABLE, False),
        ("x, c", IDS, CLASSES, INFINITE, False),
    ],
)
def test_one_hot_products(operands, ids, classes, table, gathers, tmp_path):
    feed, path = {"x": ids}, tmp_path / "model.onnx"
    model = model_of(f"e = Equal({operands}) h = Cast<to=1>(e) y = MatMul(h, w)", feed, c=classes, w=table)
    assert_same(
        skewline.InferenceSession(model, backend="native").run(None, feed), oracle(model).run(None, feed)
    )
    path.write_bytes(model.SerializeToString())
    command("plan", path, "--dump-passes", tmp_path / "passes")
    assert ("Gather" in next((tmp_path / "passes").glob("*lower-and-fuse*")).read_text()) == gathers
