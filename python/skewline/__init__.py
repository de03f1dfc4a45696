"""Skewline compiles ONNX models and runs them as pipelines."""

from skewline._compile import compile
from skewline._functions import inline, outline
from skewline._language_model import Generation, LanguageModel
from skewline._native import Error, InputError, ModelError, OptionError
from skewline._native import version as __version__
from skewline._optimize import Verdict, optimize, verify
from skewline._pipeline import pipeline
from skewline._quantize import QuantizedLayer, QuantizeReport, quantize
from skewline._session import InferenceSession, ValueInfo
from skewline._split import balance, split
from skewline._trainer import Trainer, Validation, grad

__all__ = [
    "Error",
    "Generation",
    "InferenceSession",
    "InputError",
    "LanguageModel",
    "ModelError",
    "OptionError",
    "QuantizeReport",
    "QuantizedLayer",
    "Trainer",
    "Validation",
    "ValueInfo",
    "Verdict",
    "__version__",
    "balance",
    "compile",
    "grad",
    "inline",
    "optimize",
    "outline",
    "pipeline",
    "quantize",
    "split",
    "verify",
]
