"""A language model's tokenizer and chat template, which come with the extra `skewline[text]`."""

import importlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from skewline._native import Error, InputError, ModelError

Message = Mapping[str, Any]

# A token's text may depend on those before it, as a leading space does.
_CONTEXT_TOKENS = 4
_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"


def _import_extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.partition(".")[0]
        raise Error(f"text needs the package {package}: pip install 'skewline[text]'") from error


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ModelError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_read(path))) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"cannot read {path}: {error}") from error


def _refuse_messages(reason: str) -> NoReturn:
    raise InputError(f"the chat template refuses these messages: {reason}")


class Text:
    """Turns the text of one folder's model into tokens and back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        tokenizers = _import_extra("tokenizers")
        path = folder / "tokenizer.json"
        source = _read(path)
        try:
            tokenizer = tokenizers.Tokenizer.from_str(source)
        except Exception as error:
            raise ModelError(f"cannot read {path}: {error}") from error
        # A prompt that is too long must be refused, and not cut short.
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._tokenizer = tokenizer

    def encode(self, text: str, adds_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeError as error:
            raise InputError(f"the text is not valid Unicode: {error}") from error
        return list(self._tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids)

    def pieces(self, tokens: Iterable[int], before: Sequence[int]) -> Iterator[str]:
        """The text of the tokens that follow `before`. A character that spans tokens comes with the last."""
        window, shown = list(before[-_CONTEXT_TOKENS:]), len(before[-_CONTEXT_TOKENS:])

        def unshown() -> str:
            return str(self._tokenizer.decode(window)[len(self._tokenizer.decode(window[:shown])) :])

        for token in tokens:
            window.append(token)
            if (piece := unshown()) and not piece.endswith(_INCOMPLETE):
                yield piece
                window, shown = window[shown:], len(window) - shown
        if rest := unshown().rstrip(_INCOMPLETE):
            yield rest

    def render(self, messages: Sequence[Message]) -> str:
        """The prompt that asks for the assistant's next message."""
        is_list = isinstance(messages, Sequence) and all(isinstance(one, Mapping) for one in messages)
        if not is_list or not messages or any("role" not in one or "content" not in one for one in messages):
            raise InputError("a chat is a list of messages, each with a 'role' and a 'content'")
        template = self._template
        try:
            return str(template.render(messages=messages, add_generation_prompt=True))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"the chat template of {self._folder} fails on these messages: {error}"
            ) from error

    @cached_property
    def _template(self) -> Any:  # noqa: ANN401
        settings = _read_settings(self._folder / "special_tokens_map.json")
        settings |= _read_settings(self._folder / "tokenizer_config.json")
        file = self._folder / "chat_template.jinja"
        source = _read(file) if file.exists() else settings.get("chat_template")
        if isinstance(source, list):
            source = next((one["template"] for one in source if one["name"] == "default"), None)
        if not source:
            raise ModelError(f"{self._folder} has no chat template, so its model only continues a prompt")
        names = {
            name: token.get("content") if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and token
        }
        names |= {
            "raise_exception": _refuse_messages,
            "strftime_now": lambda form: datetime.now().strftime(form),
        }
        # The template comes with the model, and must not reach into this process.
        environment = _import_extra("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **form: json.dumps(
            value, **({"ensure_ascii": False} | form)
        )
        try:
            return environment.from_string(source, names)
        except _import_extra("jinja2").TemplateError as error:
            raise ModelError(f"cannot read the chat template of {self._folder}: {error}") from error
