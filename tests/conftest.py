import os

import pytest

from helpers import Draw
from skewline import _native

os.environ["SKEWLINE_VERIFY_PASSES"] = "1"


@pytest.fixture
def draw():
    return Draw()


@pytest.fixture(params=_native.vector_targets())
def vector_target(request):
    """Runs a test on each instruction set that this processor has."""
    _native.force_vector_target(request.param)
    yield
    _native.force_vector_target("")
