"""Generating text."""

import operator
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Generic, Self, TypedDict, TypeVar, Unpack, overload

from skewline import _native
from skewline._arguments import Carry, listed
from skewline._session import Feed, File, session_arguments
from skewline._text import Message, Text
from skewline._values import to_sample

Piece = TypeVar("Piece", int, str)


class GenerationOptions(TypedDict, total=False):
    """What is not given, or is None, is as the model's folder says."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    repetition_penalty: float | None
    seed: int | None
    stop_tokens: Iterable[int] | None
    inputs: Feed | None


def _token_list(tokens: Iterable[int], what: str) -> list[int]:
    try:
        ids = [operator.index(token) for token in tokens]
    except TypeError as error:
        raise _native.InputError(f"{what} must be a flat list of token ids: {error}") from error
    if any(abs(token) >= 2**63 for token in ids):
        raise _native.InputError(f"{what} has a token that is out of range")
    return ids


def _option(options: Mapping[str, Any], name: str, convert: Callable[[Any], Any]) -> Any:  # noqa: ANN401
    try:
        return None if options.get(name) is None else convert(options[name])
    except (TypeError, ValueError) as error:
        raise _native.OptionError(f"{name} cannot be {options[name]!r}") from error


def _whole(number: int) -> int:
    return max(-(2**63), min(operator.index(number), 2**63 - 1))


class Generation(Generic[Piece]):
    """Iterates over the tokens that follow a prompt, or over their text. Dropping it ends the generation."""

    def __init__(
        self,
        model: "LanguageModel",
        native: _native.Generation,
        prompt_tokens: int,
        present: Callable[[Iterator[int]], Iterator[Piece]],
    ) -> None:
        def read() -> Iterator[int]:
            while (token := native.next()) is not None:
                tokens.append(token)
                yield token

        tokens: list[int] = []
        self.tokens = tokens
        """Those that have been read so far."""
        self.prompt_tokens = prompt_tokens
        # The model closes when the last who holds it lets go.
        self._model, self._native = model, native
        self._pieces: Iterator[Piece] = present(read())

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        return next(self._pieces)

    def close(self) -> None:
        """End the generation, and free its cache. Any thread may call this."""
        self._native.cancel()

    @property
    def stop_reason(self) -> str | None:
        """At the end, "stop_token", "max_tokens", "context_full", "cancelled" or "failed"."""
        return self._native.stop_reason() or None

    @property
    def reused_tokens(self) -> int:
        """How many tokens of the prompt were found in the cache."""
        return self._native.reused_tokens()


class LanguageModel:
    """A model that generates text. Threads may share one, and their steps then run as one batch.

    `folder` is what onnxruntime-genai's builder or Optimum's exporter wrote, or one ONNX file in it.
    The keywords are those of `InferenceSession`, and `max_memory` bounds the weights and the caches together.
    """

    def __init__(  # noqa: PLR0913
        self,
        folder: File,
        *,
        devices: str | Sequence[str] | None = None,
        stages: int | None = None,
        threads: int | None = None,
        backend: str = "auto",
        hints: Mapping[str, int] | None = None,
        replicas: int | None = None,
        carry: Carry = None,
        max_memory: int | str | None = None,
        provider_options: Mapping[str, Mapping[str, object]] | None = None,
        ort_library: File | None = None,
        ort_plugins: File | Sequence[File] = (),
    ) -> None:
        arguments = session_arguments(
            listed(devices),
            stages,
            threads,
            backend,
            hints,
            replicas,
            carry,
            max_memory,
            provider_options,
            ort_library,
            ort_plugins,
        )
        self._model = _native.LanguageModel(os.fspath(folder), *arguments)
        self._folder = self._model.folder().absolute()
        # Its threads must end before the libraries do, even if the interpreter never frees it.
        weakref.finalize(self, self._model.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for the step that is running, and end all threads. Generations that have not ended fail."""
        self._model.close()

    @property
    def context_length(self) -> int:
        """The longest sequence, with its prompt, that the model and the memory allow."""
        return self._model.context_length()

    @property
    def vocabulary_size(self) -> int:
        return self._model.vocabulary_size()

    @property
    def rank(self) -> int:
        """This process's place in its MPI job, or 0. All open the model, and only rank 0 gets tokens."""
        return self._model.rank()

    def describe(self) -> str:
        """The stages and the cache, for people to read."""
        return self._model.describe()

    @overload
    def generate(self, prompt: str = "", **options: Unpack[GenerationOptions]) -> Generation[str]: ...
    @overload
    def generate(self, prompt: Iterable[int], **options: Unpack[GenerationOptions]) -> Generation[int]: ...
    def generate(
        self, prompt: str | Iterable[int] = "", **options: Unpack[GenerationOptions]
    ) -> Generation[str] | Generation[int]:
        """Continue a prompt: text with pieces of text, and token ids with token ids.

        Args:
            max_tokens: new tokens, at most. By default, until a stop token or the end of the context.
            temperature: 0 takes the likeliest token.
            top_k: draw among so many of the likeliest tokens, or with 0 among all.
            top_p: draw among the fewest of those that have this share of their probability.
            repetition_penalty: above 1, makes the tokens that the sequence has already less likely.
            seed: repeats a run.
            stop_tokens: replace the folder's own. The one that ends a generation is not delivered.
            inputs: arrays for the encoder of a model that has one, such as Whisper's `input_features`.
        """
        if not isinstance(prompt, str):
            ids = _token_list(prompt, "the prompt")
            return Generation(self, self._start(ids, options), len(ids), iter)
        # Beside an encoder's inputs, the prompt is the very start of the decoder's sequence.
        starts_decoder = self._model.has_encoder() and not self._model.encodes_prompt()
        return self._continue_text(self._text.encode(prompt, not starts_decoder and prompt != ""), options)

    def chat(self, messages: Sequence[Message], **options: Unpack[GenerationOptions]) -> Generation[str]:
        """Give the assistant's next message. Each of `messages` has a "role" and a "content"."""
        return self._continue_text(
            self._text.encode(self._text.render(messages), False), options, is_reply=True
        )

    @cached_property
    def _text(self) -> Text:
        return Text(self._folder)

    def _continue_text(
        self, ids: list[int], options: GenerationOptions, is_reply: bool = False
    ) -> Generation[str]:
        before = [] if is_reply or self._model.encodes_prompt() else ids
        return Generation(
            self, self._start(ids, options), len(ids), partial(self._text.pieces, before=before)
        )

    def _start(self, ids: list[int], options: GenerationOptions) -> _native.Generation:
        if unknown := options.keys() - GenerationOptions.__annotations__.keys():
            known = ", ".join(GenerationOptions.__annotations__)
            raise TypeError(f"there is no option {min(unknown)!r}; there are {known}")
        stop_tokens = options.get("stop_tokens")
        return self._model.generate(
            ids,
            _option(options, "max_tokens", _whole),
            _option(options, "temperature", float),
            _option(options, "top_k", _whole),
            _option(options, "top_p", float),
            _option(options, "repetition_penalty", float),
            _option(options, "seed", lambda seed: operator.index(seed) % 2**64),
            None if stop_tokens is None else _token_list(stop_tokens, "stop_tokens"),
            to_sample(options.get("inputs")),
        )
