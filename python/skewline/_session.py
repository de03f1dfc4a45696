"""Running a model."""

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from skewline import _native
from skewline._arguments import Carry, carries, count, listed
from skewline._futures import Collector
from skewline._model import Model, to_source
from skewline._prefetch import prefetch
from skewline._runners import RunnerFactories, Runners, close_safely
from skewline._values import from_datum, to_datum

Feed = Mapping[str, Any]
File = str | os.PathLike[str]

_CPU = "CPUExecutionProvider"


@dataclass(frozen=True)
class ValueInfo:
    """An input or an output, described as onnxruntime describes it."""

    name: str
    type: str
    shape: list[int | str | None]


def _public(info: _native.ValueInfo) -> ValueInfo:
    return ValueInfo(info.name, info.type, info.shape or [])


def _identify(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def session_arguments(  # noqa: PLR0913, PLR0917
    devices: list[str],
    stages: int | None,
    threads: int | None,
    backend: str,
    hints: Mapping[str, int] | None,
    replicas: int | None,
    carry: Carry,
    max_memory: int | str | None,
    provider_options: Mapping[str, Mapping[str, object]] | None,
    ort_library: File | None,
    ort_plugins: File | Sequence[File],
) -> tuple[Any, ...]:
    """The keywords of a session or a language model, as the extension takes them."""
    plugins = [ort_plugins] if isinstance(ort_plugins, str | os.PathLike) else ort_plugins
    settings = provider_options or {}
    return (
        devices,
        count("stages", stages),
        count("threads", threads),
        backend,
        dict(hints or {}),
        count("replicas", replicas),
        carries(carry),
        "" if max_memory is None else str(max_memory),
        {name: {key: str(value) for key, value in given.items()} for name, given in settings.items()},
        os.fspath(ort_library or ""),
        [os.fspath(plugin) for plugin in plugins],
    )


class InferenceSession:
    """A compiled model. Threads may share one, and the GIL is free while it computes.

    Args:
        model: a path, bytes or an `onnx.ModelProto`.
        devices: such as `["cpu:0", "ort:cuda:0"]`, or "mpi". By default, all cores that the process may use.
        stages: how many pipeline stages to cut the model into. By default, one for each device.
        threads: how many in all. By default, one for each core.
        backend: "auto"; "native", which refuses a model that needs ONNX Runtime; or "ort".
        hints: typical values of named sizes, such as `{"seq": 256}`. They steer the plan and fix no shape.
        replicas: copies of the pipeline. By default, streams get one for each thread where that pays.
        carry: from outputs to the inputs that they are in the next request, such as `{"next": "h"}`.
        providers: for scripts written for onnxruntime. The first is the device, and must be present.
        max_memory: bytes, or such as "2GiB". Weights that do not fit are streamed from their file.
        provider_options: by provider, such as `{"openvino": {"device_type": "GPU"}}`.
        ort_library: a build of ONNX Runtime to use instead of our own. A process can use only one.
        ort_plugins: libraries of providers to add to it.
        runners: for a `.conn.json` file, by backend, such as `{"npu": make_runner}`. `make_runner(part_path)`
            opens a part in your own runtime, and returns a callable from named arrays to named arrays.
    """

    def __init__(  # noqa: PLR0913
        self,
        model: Model,
        *,
        devices: str | Sequence[str] | None = None,
        stages: int | None = None,
        threads: int | None = None,
        backend: str = "auto",
        hints: Mapping[str, int] | None = None,
        replicas: int | None = None,
        carry: Carry = None,
        providers: Sequence[str | tuple[str, Mapping[str, object]]] = (),
        max_memory: int | str | None = None,
        provider_options: Mapping[str, Mapping[str, object]] | None = None,
        ort_library: File | None = None,
        ort_plugins: File | Sequence[File] = (),
        runners: RunnerFactories | None = None,
    ) -> None:
        names, settings = listed(devices), dict(provider_options or {})
        first = providers if isinstance(providers, str) else providers[0] if providers else _CPU
        name, given = (first, {}) if isinstance(first, str) else first
        # The CPU's options only tune ONNX Runtime's allocator.
        if name != _CPU:
            if names:
                raise _native.OptionError("give either devices or providers")
            names, settings = [f"ort:{name}"], {name: given} | settings
        arguments = session_arguments(
            names,
            stages,
            threads,
            backend,
            hints,
            replicas,
            carry,
            max_memory,
            settings,
            ort_library,
            ort_plugins,
        )
        self._open(to_source(model), arguments, runners)

    def _open(
        self, source: str | bytes, arguments: tuple[Any, ...], runners: RunnerFactories | None = None
    ) -> None:
        self._file = None if isinstance(source, bytes) else _identify(source)
        self._runners = Runners({} if runners is None else runners)
        self._session = _native.Session(source, weakref.proxy(self._runners), *arguments)
        self._source = source if isinstance(source, bytes) else os.path.abspath(source)
        self._arguments = arguments
        if self._session.is_spread():
            # The other ranks wait for this one, even if the interpreter ends without freeing it.
            weakref.finalize(self, self._session.close)
        elif runners:
            # Its lanes need the GIL, so they must end while that can be had.
            weakref.finalize(self, close_safely, self._session)
        self._collector: Collector[list[Any]] = Collector()
        self._inputs = {info.name: info for info in self._session.inputs()}
        self._outputs = self._session.outputs()
        self._output_indices = {info.name: index for index, info in enumerate(self._outputs)}

    def __getstate__(self) -> tuple[str | bytes, tuple[Any, ...], RunnerFactories]:
        """A pickle holds the model, or its path, and the options. Whoever loads it opens a session anew."""
        if reason := self._session.why_not_copyable():
            raise _native.Error(f"cannot pickle the session: {reason}")
        if isinstance(self._source, str) and _identify(self._source) != self._file:
            raise _native.Error(f"cannot pickle the session: {self._source} has changed since it was opened")
        return self._source, self._arguments, self._runners.factories

    def __setstate__(self, state: tuple[str | bytes, tuple[Any, ...], RunnerFactories]) -> None:
        self._open(*state)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for the steps that are running, and end all threads. The other requests fail."""
        close_safely(self._session)
        self._runners.close()

    @property
    def rank(self) -> int:
        """This process's place in its MPI job, or 0.

        Every rank makes the session, and rank 0 alone makes requests. On the others `run` returns an empty
        list, `map` yields nothing, and closing waits until rank 0 has closed.
        """
        return self._session.rank()

    def get_inputs(self) -> list[ValueInfo]:
        """The inputs that a request must have."""
        return [_public(info) for info in self._inputs.values() if not info.has_default]

    def get_outputs(self) -> list[ValueInfo]:
        return [_public(info) for info in self._outputs]

    def describe(self) -> str:
        """The stages, their devices and their work, as a table."""
        return self._session.describe()

    def run(self, output_names: Sequence[str] | None, input_feed: Feed) -> list[Any]:
        """Run one request. Returns the named outputs, or with `None` all of them."""
        if self.rank != 0:
            return []
        chosen, held = self._choose(output_names), dict(input_feed)
        # A runner may keep the arrays that it is given.
        results = self._session.run(self._convert(held, borrow=not self._runners.factories))
        return [from_datum(results[index]) for index in chosen]

    def map(self, feeds: Iterable[Feed], output_names: Sequence[str] | None = None) -> Iterator[list[Any]]:
        """Stream requests through the pipeline, and yield their outputs in order.

        `feeds` is read on another thread, a few requests ahead. Each is copied, so its arrays may be
        reused. A request that fails raises in its turn, and ends the stream.
        """
        chosen = self._choose(output_names)
        if isinstance(feeds, Mapping):
            raise TypeError("map takes an iterable of feeds; for a single one, use run")

        def stream() -> Iterator[list[Any]]:
            if self.rank != 0:
                return
            with closing(prefetch(feeds, self._start, self._session.stream_depth())) as tickets:
                for ticket in tickets:
                    yield self._finish(ticket, chosen)

        return stream()

    def submit(self, feed: Feed, output_names: Sequence[str] | None = None) -> Future[list[Any]]:
        """Queue a copy of one request, and return its future. This waits only while the pipeline is full."""
        chosen, ticket = self._choose(output_names), self._start(feed)
        # The future keeps the session alive.
        return self._collector.future_of(partial(self._finish, ticket, chosen))

    def _start(self, feed: Feed) -> _native.Ticket:
        return self._session.submit(self._convert(feed, borrow=False) if self.rank == 0 else {})

    def _finish(self, ticket: _native.Ticket, chosen: Sequence[int]) -> list[Any]:
        results = ticket.result()
        return [from_datum(results[index]) for index in chosen] if self.rank == 0 else []

    def _convert(self, feed: Feed, borrow: bool) -> dict[str, _native.Datum]:
        converted = {}
        for name, value in feed.items():
            try:
                converted[name] = to_datum(value, self._inputs.get(name), borrow)
            except ValueError as error:
                raise _native.InputError(f"input '{name}': {error}") from None
        return converted

    def _choose(self, output_names: Sequence[str] | None) -> Sequence[int]:
        # An iterator can be read only once.
        if output_names is None or not (names := list(output_names)):
            return range(len(self._outputs))
        for name in names:
            if name not in self._output_indices:
                known = ", ".join(map(repr, self._output_indices))
                raise _native.InputError(f"the model has no output '{name}'; it has {known}")
        return [self._output_indices[name] for name in names]
