"""A carried state advances only with the requests that succeed."""

import onnx
import pytest

import skewline
from recurrent import assert_failures_leave_the_state, cell


@pytest.mark.parametrize(
    "options",
    [{}, {"stages": 2}, {"stages": 4}, {"stages": 3, "threads": 1}, {"stages": 2, "max_memory": "150kB"}],
    ids=str,
)
def test_a_failed_request_leaves_the_state_and_fails_alone(tmp_path, options):
    onnx.save(cell(), tmp_path / "cell.onnx")
    with skewline.InferenceSession(tmp_path / "cell.onnx", carry={"next": "h"}, **options) as session:
        assert_failures_leave_the_state(session)
        assert ("are loaded in" in session.describe()) == ("max_memory" in options)
