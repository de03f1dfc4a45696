"""A session with ONNX Runtime's methods and habits."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import skewline
from skewline import _native
from skewline._model import Model, to_source
from skewline.onnxruntime._errors import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile
from skewline.onnxruntime._options import RunOptions, SessionOptions
from skewline.onnxruntime._profiler import Profiler
from skewline.onnxruntime._providers import CPU, ProviderOptions, Providers, check_providers
from skewline.onnxruntime._values import IOBinding, OrtValue

Feed = Mapping[str, Any]
Names = Sequence[str] | None

_LIST_TYPES = {"tensor(float)": "float32", "tensor(double)": "float64", "tensor(bool)": "bool"} | {
    f"tensor({sign}int{bits})": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(eq=False)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _check_termination(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise Fail("the request ends, since its options have the terminate flag set")


class InferenceSession:
    """A compiled model. Keywords beyond these steer ONNX Runtime's optimizer and its choice of provider."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **kwargs: object,
    ) -> None:
        self._source = to_source(path_or_bytes)
        self._options = sess_options or SessionOptions()
        if not isinstance(self._options, SessionOptions):
            raise TypeError(f"sess_options must be this module's SessionOptions, not {type(sess_options)}")
        check_providers(providers, provider_options)
        # Optimum reads this, to find the files beside the model.
        self._model_path = self._source if isinstance(self._source, str) else None
        if self._model_path is not None and not os.path.exists(self._model_path):
            raise NoSuchFile(f"cannot load {self._model_path}: there is no such file")
        self._threads = max(self._options.intra_op_num_threads, 0) or None
        self._fixed_sizes = dict(self._options.fixed_sizes)
        self._profiler = Profiler(self._options.profile_file_prefix, self._options.enable_profiling)
        start = time.perf_counter()
        self._session = self._compile()
        self._profiler.record("session_initialization", start, [])
        self._inputs = self._session.get_inputs()
        self._list_types = {i.name: _LIST_TYPES[i.type] for i in self._inputs if i.type in _LIST_TYPES}
        self._loosened: dict[tuple[tuple[str, int], ...], skewline.InferenceSession] = {}
        if self._options.optimized_model_filepath:
            skewline.optimize(self._source, self._options.optimized_model_filepath)

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._session.get_outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._model.inputs() if info.has_default]

    def get_modelmeta(self) -> _native.ModelMetadata:
        return self._model.metadata()

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {CPU: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        check_providers(providers, provider_options)

    def disable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    def enable_fallback(self) -> None:
        """There is no other provider to fall back from."""

    def end_profiling(self) -> str:
        """Write the profile, and return its path. That is empty unless the options enabled profiling."""
        return self._profiler.end()

    def get_profiling_start_time_ns(self) -> int:
        return self._profiler.start_time_ns

    def run(self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None) -> list[Any]:
        if run_options is None and not self._profiler.is_on:
            return self._run(output_names, input_feed)
        _check_termination(run_options)
        start = time.perf_counter()
        try:
            _native.begin_supervision(run_options.stop_source if run_options else None, self._profiler.is_on)
            return self._run(output_names, input_feed)
        except Fail:
            _check_termination(run_options)
            raise
        finally:
            self._profiler.record("model_run", start, _native.end_supervision())

    def run_async(
        self,
        output_names: Names,
        input_feed: Feed,
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """On another thread, `callback` gets the results, `user_data` and any error's message."""
        feed = dict(input_feed)

        def work() -> None:
            try:
                results, message = self.run(output_names, feed, run_options), ""
            except Exception as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work, name="skewline-run-async").start()

    def run_with_ort_values(
        self, output_names: Names, input_dict_ort_values: Feed, run_options: RunOptions | None = None
    ) -> list[OrtValue]:
        return [OrtValue(result) for result in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if not iobinding.destinations:
            raise InvalidArgument("no output is bound")
        iobinding.deliver(self.run(list(iobinding.destinations), iobinding.inputs, run_options))

    def _compile(self) -> skewline.InferenceSession:
        try:
            session = skewline.InferenceSession(self._source, threads=self._threads)
        except skewline.ModelError as error:
            try:
                _native.StoredModel(self._source)
            except skewline.ModelError:
                raise InvalidProtobuf(str(error)) from None
            raise InvalidGraph(str(error)) from None
        if self._model_path is not None:
            # The file may be gone by the time that somebody asks.
            self._model = _native.StoredModel(self._model_path)
        return session

    @cached_property
    def _model(self) -> _native.StoredModel:
        return _native.StoredModel(self._source)

    def _run(self, output_names: Names, input_feed: Feed) -> list[Any]:
        feed = {
            name: x if type(x) is np.ndarray else self._convert(name, x) for name, x in input_feed.items()
        }
        names = None if output_names is None else list(output_names)
        if self._fixed_sizes:
            self._check_fixed_sizes(feed)
        try:
            try:
                return self._session.run(names, feed)
            except skewline.InputError:
                if (session := self._loosened_for(feed)) is None:
                    raise
            return session.run(names, feed)
        except skewline.InputError as error:
            raise InvalidArgument(str(error)) from None
        except skewline.Error as error:
            raise Fail(str(error)) from None

    def _convert(self, name: str, value: object) -> object:
        """A list takes its input's type, even if that drops fractions."""
        if isinstance(value, OrtValue):
            return value.numpy()
        if not isinstance(value, list | tuple) or name not in self._list_types:
            return value
        try:
            return np.array(value, self._list_types[name])
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidArgument(f"input '{name}': {error}") from None

    def _loosened_for(self, feed: Feed) -> skewline.InferenceSession | None:
        """A session for what ONNX Runtime does not check: sizes of one name, and the rank of a scalar.

        The usual session is faster for relying on both.
        """
        ranks = tuple(
            (info.name, rank)
            for info in self._declared_inputs
            if info.shape == [] and (rank := getattr(feed.get(info.name), "ndim", 0))
        )
        sizes = {(name, size) for _, name, size in self._named_sizes(feed)}
        if not ranks and len(sizes) == len(dict(sizes)):
            return None
        if ranks not in self._loosened:
            model = self._model.loosened(dict(ranks))
            self._loosened[ranks] = skewline.InferenceSession(model, threads=self._threads)
        return self._loosened[ranks]

    @cached_property
    def _declared_inputs(self) -> list[_native.ValueInfo]:
        return self._model.inputs()

    def _named_sizes(self, feed: Feed) -> Iterator[tuple[str, str, int]]:
        for info in self._declared_inputs:
            for name, size in zip(info.shape or (), getattr(feed.get(info.name), "shape", ()), strict=False):
                if isinstance(name, str):
                    yield info.name, name, size

    def _check_fixed_sizes(self, feed: Feed) -> None:
        for holder, name, size in self._named_sizes(feed):
            if (fixed := self._fixed_sizes.get(name, size)) != size:
                raise InvalidArgument(
                    f"input '{holder}' has {name} = {size}, but the options fix it at {fixed}"
                )

    def _describe(self, info: skewline.ValueInfo | _native.ValueInfo) -> NodeArg:
        shape = [
            self._fixed_sizes.get(size, size) if isinstance(size, str) else size for size in info.shape or []
        ]
        return NodeArg(info.name, info.type, shape)
