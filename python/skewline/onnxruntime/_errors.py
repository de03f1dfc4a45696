"""ONNX Runtime's exceptions, each of which is also one of Skewline's."""
# ruff: noqa: N818

from skewline._native import Error, InputError, ModelError, OptionError


class Fail(Error):
    """A request could not be computed, or was terminated."""


class InvalidArgument(InputError):
    """A request does not fit the model."""


class NoSuchFile(ModelError):
    """The model's path names no file."""


class InvalidProtobuf(ModelError):
    """The model cannot be read."""


class InvalidGraph(ModelError):
    """The model can be read, but not compiled."""


class NotImplemented(OptionError):
    """An option asks for something that Skewline does not do."""


class RuntimeException(Error):
    """Programs catch this beside `Fail`, which Skewline raises in its place."""


class EPFail(Error):
    """Programs catch this from accelerators, which this module does not use."""


class EngineError(Error):
    """Programs may name this, but it is never raised."""


class ModelLoaded(Error):
    """Programs may name this, but it is never raised."""


class NoModel(Error):
    """Programs may name this, but it is never raised."""


class NotFound(Error):
    """Programs may name this, but it is never raised."""
