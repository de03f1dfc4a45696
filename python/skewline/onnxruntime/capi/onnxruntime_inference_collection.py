"""Python loads this file again under ONNX Runtime's name, so it defines nothing itself."""

from skewline.onnxruntime._session import InferenceSession
from skewline.onnxruntime._values import IOBinding, OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]
