"""The module paths under which programs find ONNX Runtime's exceptions and classes."""

from skewline.onnxruntime.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
