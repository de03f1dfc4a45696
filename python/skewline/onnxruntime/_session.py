"""A session with ONNX Runtime's methods and habits."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

import skewline
from skewline import _native
from skewline._model import Model, to_source
from skewline.onnxruntime._errors import Fail, InvalidArgument, InvalidGraph, InvalidProtobuf, NoSuchFile
from skewline.onnxruntime._options import RunOptions, SessionOptions, refuse
from skewline.onnxruntime._providers import CPU, ProviderOptions, Providers, check_providers
from skewline.onnxruntime._values import IOBinding, OrtValue

Feed = Mapping[str, Any]
Names = Sequence[str] | None


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


def _check_termination(options: RunOptions | None) -> None:
    if options is not None and options.terminate:
        raise Fail("the request ends, since its options have terminate set")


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
        if self._options.enable_profiling:
            refuse("enable_profiling; `skewline bench --kernels` times each kernel")
        check_providers(providers, provider_options)
        if isinstance(self._source, str):
            if not os.path.exists(self._source):
                raise NoSuchFile(f"cannot load {self._source}: there is no such file")
            # Its metadata is read later, when the working directory may be another.
            self._source = os.path.abspath(self._source)
        self._threads = self._options.intra_op_num_threads or None
        self._fixed_sizes = dict(self._options.fixed_sizes)
        self._session = self._compile()
        self._inputs = self._session.get_inputs()
        if self._options.optimized_model_filepath:
            skewline.optimize(self._source, self._options.optimized_model_filepath)

    def get_inputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._session.get_outputs()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [self._describe(info) for info in self._metadata[1] if info.has_default]

    def get_modelmeta(self) -> _native.ModelMetadata:
        return self._metadata[0]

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

    def run(self, output_names: Names, input_feed: Feed, run_options: RunOptions | None = None) -> list[Any]:
        _check_termination(run_options)
        feed = {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in input_feed.items()}
        try:
            session = self._session if self._sizes_agree(feed) else self._session_for_any_sizes
            results = session.run(output_names, feed)
        except InvalidArgument:
            raise
        except skewline.InputError as error:
            raise InvalidArgument(str(error)) from None
        except skewline.Error as error:
            raise Fail(str(error)) from None
        _check_termination(run_options)
        return results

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
            return skewline.InferenceSession(self._source, threads=self._threads)
        except skewline.ModelError as error:
            try:
                _native.read_metadata(self._source)
            except skewline.ModelError:
                raise InvalidProtobuf(str(error)) from None
            raise InvalidGraph(str(error)) from None

    @cached_property
    def _metadata(self) -> tuple[_native.ModelMetadata, list[_native.ValueInfo]]:
        return _native.read_metadata(self._source)

    @cached_property
    def _session_for_any_sizes(self) -> skewline.InferenceSession:
        """The usual session is faster for knowing that sizes of one name are equal."""
        return skewline.InferenceSession(_native.without_size_names(self._source), threads=self._threads)

    def _describe(self, info: skewline.ValueInfo | _native.ValueInfo) -> NodeArg:
        shape = [
            self._fixed_sizes.get(size, size) if isinstance(size, str) else size for size in info.shape or []
        ]
        return NodeArg(info.name, info.type, shape)

    def _sizes_agree(self, feed: Feed) -> bool:
        sizes: dict[str, int] = {}
        agree = True
        for info in self._inputs:
            try:
                shape = np.shape(feed.get(info.name, ())) if info.shape else ()
            except ValueError:
                return True  # The session says what is wrong with it.
            for name, size in zip(info.shape, shape, strict=False):
                if not isinstance(name, str):
                    continue
                if (fixed := self._fixed_sizes.get(name, size)) != size:
                    raise InvalidArgument(
                        f"input '{info.name}' has {name} = {size}, but the options fix it at {fixed}"
                    )
                agree &= sizes.setdefault(name, size) == size
        return agree
