"""The rest of `skewline generate`. The native command has parsed the flags, and hands them over as JSON."""

import json
import os
import re
import signal
import sys
import time
import zipfile
from typing import Any

import numpy as np

from skewline._language_model import Generation, GenerationOptions, LanguageModel
from skewline._native import Error, InputError, OptionError, printable

# What a model writes must not steer the terminal.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _read_arrays(path: str) -> dict[str, Any]:
    try:
        with np.load(path) as arrays:
            return dict(arrays)
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {path} as a .npz file: {error}") from error


def _show(generation: Generation[str]) -> str:
    """Streams the text, reports the speed, and returns the text."""
    start = time.perf_counter()
    pieces: list[str] = []
    first_time, first_count = start, 0
    for piece in generation:
        if not pieces:
            first_time, first_count = time.perf_counter(), len(generation.tokens)
        pieces.append(piece)
        print(_CONTROL_CHARACTERS.sub("", piece) if sys.stdout.isatty() else piece, end="", flush=True)
    seconds = time.perf_counter() - first_time
    print(flush=True)
    report = f"{generation.prompt_tokens} prompt token{'' if generation.prompt_tokens == 1 else 's'}"
    if generation.reused_tokens:
        report += f" ({generation.reused_tokens} cached)"
    if pieces:
        report += f" in {first_time - start:.2f} s"
    report += f"; {len(generation.tokens)} new"
    if pieces and len(generation.tokens) > first_count:
        report += f" at {(len(generation.tokens) - first_count) / seconds:.1f} tokens/s"
    reasons = {"max_tokens": "; stopped by --max-tokens", "context_full": "; stopped as the context is full"}
    print(report + reasons.get(generation.stop_reason or "", ""), file=sys.stderr)
    return "".join(pieces)


def _chat(model: LanguageModel, system: str, options: GenerationOptions) -> None:
    messages = [{"role": "system", "content": system}] if system else []
    while True:
        if sys.stdin.isatty():
            print("> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if line.strip():
            messages.append({"role": "user", "content": line.rstrip("\r\n")})
            messages.append({"role": "assistant", "content": _show(model.chat(messages, **options))})


def _generate(flags: dict[str, Any]) -> None:
    options: GenerationOptions = flags["generation"]
    if flags["input"]:
        options["inputs"] = _read_arrays(flags["input"])
    with LanguageModel(flags["folder"], **flags["session"]) as model:
        if model.rank != 0:
            return
        if flags["chat"]:
            _chat(model, flags["system"], options)
        else:
            reads_input = flags["prompt"] is None and not flags["input"]
            _show(model.generate(sys.stdin.read() if reads_input else flags["prompt"] or "", **options))


def main(flags: dict[str, Any]) -> int:
    for stream in (sys.stdin, sys.stdout):
        stream.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    try:
        _generate(flags)
    except Error as error:
        print(f"skewline: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, OptionError) else 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would otherwise complain as it flushes once more.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0


if __name__ == "__main__":
    # The words that may be long, or not UTF-8, come apart from the JSON.
    settings, folder, arrays, system, *prompt = sys.argv[1:]
    words = {"folder": folder, "input": arrays, "system": system, "prompt": prompt[0] if prompt else None}
    sys.exit(main(json.loads(settings) | words))
