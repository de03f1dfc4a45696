"""NumPy arrays, lists and dictionaries, to and from the values that the runtime passes."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skewline._native import Datum, InputError, ValueInfo

# ONNX packs these into bytes, and NumPy gives each element a byte of its own.
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
# By NumPy's number for each, since asking a dtype for its name takes microseconds.
_PLAIN_NAMES = {np.dtype(code).num: np.dtype(code).name for code in "?bhilqBHILQefd"}
_MAP_VALUES = {"float": np.float32, "double": np.float64, "int64": np.int64}


@cache
def _dtype_named(name: str) -> np.dtype[Any]:
    if name == "string":
        return np.dtype(object)
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401, PLC0415  (it registers the types that NumPy lacks)
    return np.dtype(name)


def _shifts(bits: int) -> NDArray[np.uint8]:
    return np.arange(0, 8, bits, dtype=np.uint8)


def _pack(elements: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    groups = np.pad(elements & (2**bits - 1), (0, -elements.size % (8 // bits))).reshape(-1, 8 // bits)
    return np.asarray(np.bitwise_or.reduce(groups << _shifts(bits), axis=1), np.uint8)


def _unpack(packed: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    return np.asarray((packed[:, None] >> _shifts(bits)) & (2**bits - 1), np.uint8).reshape(-1)[:count]


def _text(element: object) -> str:
    if not isinstance(element, str | bytes):
        raise InputError(f"an array of objects must hold strings, not {type(element).__name__}")
    return element if isinstance(element, str) else element.decode()


def _tensor(array: NDArray[Any], borrow: bool = False) -> Datum:
    if array.dtype.kind in "OSTU":
        return Datum.of_strings(array.shape, [_text(element) for element in array.flat])
    dense = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
    data = np.ascontiguousarray(dense).reshape(-1).view(np.uint8)
    name = dense.dtype.name
    if bits := _PACKED_BITS.get(name):
        data = _pack(data, bits)
    return Datum.of_numbers(name, array.shape, data, not (borrow and np.may_share_memory(data, array)))


def _from_python_values(value: object, dtype: str) -> NDArray[Any]:
    """Lists and numbers take the model's type, if that changes no more than their precision."""
    # NumPy's own strings drop a NUL at their end.
    array = np.asarray(value, object if dtype == "string" else None)
    if dtype in ("undefined", "string"):
        return array
    converted = array.astype(_dtype_named(dtype)) if array.dtype.kind in "biuf" else array
    return converted if converted.dtype.kind == "f" or np.array_equal(converted, array) else array


def to_datum(value: Any, info: ValueInfo | None, borrow: bool) -> Datum:  # noqa: ANN401
    """With `borrow`, the result may use the memory of `value`, which the caller then keeps alive."""
    if type(value) is np.ndarray:
        dtype = value.dtype
        if (name := _PLAIN_NAMES.get(dtype.num)) and dtype.isnative and value.flags.c_contiguous:
            return Datum.of_numbers(name, value.shape, value, not borrow)
    declared = info.type if info else ""
    if value is None:
        return Datum()
    if isinstance(value, Mapping):
        element_type = _MAP_VALUES.get(declared.rstrip(")").rpartition("(")[2])
        return Datum.of_map(
            _tensor(np.array(list(value))), _tensor(np.array(list(value.values()), element_type))
        )
    if isinstance(value, list | tuple) and "seq(" in declared:
        return Datum.of_sequence(
            [
                to_datum(item, info, False) if isinstance(item, Mapping) else _tensor(np.asarray(item))
                for item in value
            ]
        )
    if isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic):
        return _tensor(_from_python_values(value, info.dtype if info else "undefined"))
    return _tensor(np.asarray(value), borrow and isinstance(value, np.ndarray))


def to_sample(feed: Mapping[str, Any] | None) -> dict[str, Datum]:
    """A copy of a typical request, for a tool that has not read the model yet."""
    return {name: to_datum(value, None, borrow=False) for name, value in (feed or {}).items()}


def from_datum(datum: Datum, writable: bool = True) -> Any:  # noqa: ANN401
    """Only a datum that shares its elements with nothing may be `writable`."""
    kind = datum.kind
    if kind == "none":
        return None
    if kind == "sequence":
        return [from_datum(item, writable) for item in datum.items()]
    if kind == "map":
        keys, values = (from_datum(item, writable).tolist() for item in datum.items())
        return dict(zip(keys, values, strict=True))
    name, shape = datum.dtype, datum.shape
    if name == "string":
        return np.array(datum.strings(), object).reshape(shape)
    data = datum.bytes() if writable else datum.shared_bytes()
    if bits := _PACKED_BITS.get(name):
        data = _unpack(data, bits, math.prod(shape))
    return np.ndarray(shape, _dtype_named(name), data)
