"""Tensors that are held between requests, and requests that are put together from them."""

import copy
import ctypes
import importlib
import math
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skewline.onnxruntime._errors import InvalidArgument
from skewline.onnxruntime._options import refuse

if TYPE_CHECKING:
    from skewline.onnxruntime._session import InferenceSession


def _require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        refuse(f"values on the device '{device_type}'")


def _onnx() -> ModuleType:
    """It is slow to import, and few programs number their types."""
    return importlib.import_module("onnx")


def _dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    if isinstance(element_type, int):
        numbered: np.dtype[Any] = _onnx().helper.tensor_dtype_to_np_dtype(element_type)
        return numbered
    return np.dtype(element_type)


def _array_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype_of(element_type)
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A tensor that shares its memory with a NumPy array, or a result of another kind."""

    def __init__(self, value: Any) -> None:  # noqa: ANN401
        self._value = value

    @classmethod
    def ortvalue_from_numpy(cls, array: NDArray[Any], device_type: str = "cpu", device_id: int = 0) -> Self:
        _require_cpu(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: NDArray[Any], onnx_element_type: int) -> Self:
        return cls(np.asarray(data, order="C").view(_dtype_of(onnx_element_type)))

    @classmethod
    def from_dlpack(cls, data: Any) -> Self:  # noqa: ANN401
        return cls(np.from_dlpack(data))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: DTypeLike | int, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        _require_cpu(device_type)
        return cls(np.zeros(shape, _dtype_of(element_type)))

    def numpy(self) -> Any:  # noqa: ANN401
        return self._value

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._value, dtype) if copy else np.asarray(self._value, dtype)

    def __dlpack__(self, **arguments: object) -> object:
        return self._value.__dlpack__(**arguments)

    def __dlpack_device__(self) -> object:
        return self._value.__dlpack_device__()

    def shape(self) -> list[int]:
        return list(self._value.shape)

    def data_type(self) -> str:
        if self.is_tensor_sequence() and self._value:
            return f"seq({OrtValue(self._value[0]).data_type()})"
        return f"tensor({_onnx().TensorProto.DataType.Name(self.element_type()).lower()})"

    def element_type(self) -> int:
        return int(_onnx().helper.np_dtype_to_tensor_dtype(self._value.dtype))

    def tensor_size_in_bytes(self) -> int:
        return int(self._value.nbytes)

    def data_ptr(self) -> int:
        return int(self._value.ctypes.data)

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._value, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._value, list) and all(isinstance(item, np.ndarray) for item in self._value)

    def is_sparse_tensor(self) -> bool:
        return False

    def has_value(self) -> bool:
        return self._value is not None

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        array = np.asarray(data)
        if (array.dtype, array.shape) != (self._value.dtype, self._value.shape):
            given, held = (f"{x.dtype}{list(x.shape)}" for x in (array, self._value))
            raise InvalidArgument(f"a value that is {held} cannot take {given}")
        self._value[...] = array


class IOBinding:
    """The inputs of a request, and the places for its outputs."""

    def __init__(self, session: "InferenceSession") -> None:
        self.inputs: dict[str, OrtValue] = {}
        self.destinations: dict[str, OrtValue | None] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.inputs[name] = OrtValue(arr_on_cpu)

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_input(  # noqa: PLR0913, PLR0917
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_cpu(device_type)
        self.inputs[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self.destinations[name] = ortvalue

    def bind_output(  # noqa: PLR0913, PLR0917
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_cpu(device_type)
        if buffer_ptr is None:
            self.destinations[name] = None
        elif element_type is None or shape is None:
            raise ValueError(f"the buffer for '{name}' needs an element_type and a shape")
        else:
            self.destinations[name] = OrtValue(_array_at(buffer_ptr, element_type, shape))

    def deliver(self, results: Sequence[Any]) -> None:
        """Take a request's results, in the order in which the outputs were bound."""
        self._results = {}
        for (name, destination), result in zip(self.destinations.items(), results, strict=True):
            try:
                if destination is not None:
                    destination.update_inplace(result)
            except InvalidArgument as error:
                raise InvalidArgument(f"output '{name}': {error}") from None
            self._results[name] = destination or OrtValue(result)

    def get_outputs(self) -> list[OrtValue]:
        return [
            bound or self._results.get(name) or OrtValue(None) for name, bound in self.destinations.items()
        ]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copy.deepcopy(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Host memory is always up to date."""

    def synchronize_outputs(self) -> None:
        """Host memory is always up to date."""
