"""The shared library, called as another language calls it."""

import ctypes as c
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import skewline.plugin
from helpers import Draw, assert_same, parse
from language_models import (
    CONTEXT,
    HIDDEN,
    VOCABULARY,
    assert_greedy,
    encoder_decoder_folder,
    genai_folder,
    prompt_of,
)

HEADER = (Path(__file__).parents[2] / "include" / "skewline" / "c_api.h").read_text()
DECLARED = re.findall(r"^(\w[\w *]*) (skewline_\w+)\(([^)]*)\);", HEADER, re.MULTILINE)
MODEL_ERROR, INPUT_ERROR, OPTION_ERROR = 2, 3, 4
STOP_TOKEN, MAX_TOKENS, CANCELLED = 1, 2, 4

draw = Draw()
WEIGHT, BIAS = draw(4, 3), draw(3)
MODEL = parse(
    "g (float[N,4] x, float[3] bias) => (float[N,3] y, seq(float[?,3]) rows) { p = MatMul(x, w) y = Add(p, bias) rows = SplitToSequence(y) }",
    w=WEIGHT,
    bias=BIAS,
)


class ValueInfo(c.Structure):
    _fields_ = (
        ("name", c.c_char_p),
        ("type", c.c_int32),
        ("rank", c.c_int32),
        ("shape", c.POINTER(c.c_int64)),
        ("size_names", c.POINTER(c.c_char_p)),
        ("has_default", c.c_bool),
    )


class CallError(Exception):
    pass


def c_type(declaration):
    if "*" in declaration:
        return c.c_void_p
    return {"void": None, "size_t": c.c_size_t, "int64_t": c.c_int64}.get(declaration.split()[0], c.c_int32)


library = c.CDLL(skewline.plugin.get_library_path())
for result, name, parameters in DECLARED:
    getattr(library, name).restype = c_type(result)
    getattr(library, name).argtypes = [c_type(p) for p in parameters.split(",") if p != "void"]


def check(error):
    if error:
        kind, message = library.skewline_error_kind(error), c.string_at(library.skewline_error_message(error))
        library.skewline_error_free(error)
        raise CallError(f"{kind}: {message.decode()}")


def make(function, *arguments):
    handle = c.c_void_p(1)
    error = function(*arguments, c.byref(handle))
    assert bool(error) != bool(handle)
    check(error)
    return handle


def array_of(kind, items):
    return (kind * len(items))(*items)


def texts(*words):
    return array_of(c.c_char_p, [*(word.encode() for word in words), None])


def session_of(model, *options):
    encoded = model.SerializeToString()
    return make(library.skewline_session_open_bytes, encoded, len(encoded), texts(*options))


def view(array):
    kind, shape = onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array_of(c.c_int64, array.shape)
    return make(library.skewline_tensor_view, kind, shape, array.ndim, array.ctypes.data, array.nbytes)


def run(session, output_count=2, **feed):
    outputs, inputs = array_of(c.c_void_p, [1] * output_count), array_of(c.c_void_p, list(feed.values()))
    error = library.skewline_session_run(session, texts(*feed), inputs, len(feed), outputs, output_count)
    assert not (error and any(outputs))
    check(error)
    return list(outputs)


def take(tensor):
    shape = c.cast(library.skewline_tensor_shape(tensor), c.POINTER(c.c_int64))[
        : library.skewline_tensor_rank(tensor)
    ]
    data = c.string_at(library.skewline_tensor_data(tensor), library.skewline_tensor_byte_size(tensor))
    dtype = onnx.helper.tensor_dtype_to_np_dtype(library.skewline_tensor_type(tensor))
    library.skewline_tensor_free(tensor)
    return np.frombuffer(data, dtype).reshape(shape)


def test_only_the_declared_functions_and_the_entry_points_are_exported():
    command = [
        "nm",
        "--dynamic",
        "--defined-only",
        "--format=just-symbols",
        skewline.plugin.get_library_path(),
    ]
    exported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert set(exported) == {name for _, name, _ in DECLARED} | {
        "skewline_main",
        "CreateEpFactories",
        "ReleaseEpFactory",
    }
    assert c.string_at(library.skewline_version()).decode() == skewline.__version__


def test_a_session_describes_itself_and_runs(tmp_path):
    onnx.save(MODEL, tmp_path / "a model.onnx")
    session = make(
        library.skewline_session_open, bytes(tmp_path / "a model.onnx"), texts("--threads=1", "--hint=N=5")
    )
    assert (
        library.skewline_session_input_count(session),
        library.skewline_session_output_count(session),
    ) == (2, 2)
    x, bias = (ValueInfo.from_address(library.skewline_session_input(session, index)) for index in (0, 1))
    assert (x.name, x.type, x.shape[: x.rank], x.size_names[: x.rank]) == (b"x", 1, [-1, 4], [b"N", None])
    assert (x.has_default, bias.has_default, library.skewline_session_input(session, 2)) == (
        False,
        True,
        None,
    )
    assert ValueInfo.from_address(library.skewline_session_output(session, 1)).type == 0

    # The caller's memory is not aligned, and changes between requests.
    unaligned = np.zeros(81, np.uint8)[1:].view(np.float32).reshape(5, 4)
    tensor, results, wanted = view(unaligned), [], []
    for _ in range(2):
        unaligned[...] = draw(5, 4)
        results.append(run(session, x=tensor))
        wanted.append(unaligned @ WEIGHT + BIAS)
    library.skewline_tensor_free(tensor)
    library.skewline_session_free(session)
    assert [rows for _, rows in results] == [None, None]
    assert_same([take(y) for y, _ in results], wanted)


def test_strings():
    session = session_of(parse("g (string[2] x) => (string[4] y) { y = Concat<axis=0>(x, x) }"))
    words = make(library.skewline_tensor_of_strings, array_of(c.c_int64, [2]), 1, texts("犬", ""), 2)
    (y,), length = run(session, 1, x=words), c.c_size_t()
    assert (c.string_at(library.skewline_tensor_string(y, 2, c.byref(length))).decode(), length.value) == (
        "犬",
        3,
    )
    assert (
        library.skewline_tensor_size(y),
        library.skewline_tensor_data(y),
        library.skewline_tensor_string(y, 4, None),
    ) == (4, None, None)
    library.skewline_session_free(session)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: make(library.skewline_session_open, b"absent.onnx", None), MODEL_ERROR, "absent.onnx"),
        (lambda: make(library.skewline_session_open, None, None), INPUT_ERROR, "'path' is NULL"),
        (lambda: make(library.skewline_session_open_bytes, None, 0, None), MODEL_ERROR, "empty"),
        (lambda: session_of(MODEL, "--thread=2"), OPTION_ERROR, "did you mean '--threads'"),
        (lambda: session_of(MODEL, "--threads"), OPTION_ERROR, "needs a value"),
        (lambda: session_of(MODEL, "--threads=-3"), OPTION_ERROR, "cannot be -3"),
        (lambda: session_of(MODEL, "--backend=native"), MODEL_ERROR, "SplitToSequence"),
        (
            lambda: make(library.skewline_tensor_view, 1, array_of(c.c_int64, [3]), 1, b"12345678", 8),
            INPUT_ERROR,
            "12 bytes, not 8",
        ),
        (
            lambda: make(library.skewline_tensor_view, 1, array_of(c.c_int64, [-1]), 1, None, 0),
            INPUT_ERROR,
            "negative",
        ),
        (lambda: make(library.skewline_tensor_view, 257, None, 0, b"1234", 4), INPUT_ERROR, "257"),
        (lambda: make(library.skewline_tensor_view, 1, None, 0, None, 4), INPUT_ERROR, "'data' is NULL"),
        (
            lambda: make(library.skewline_tensor_of_strings, None, 0, texts("a", "b"), 2),
            INPUT_ERROR,
            "1 elements, not 2",
        ),
    ],
)
def test_errors_have_a_kind_and_a_cause(call, kind, message):
    with pytest.raises(CallError, match=f"^{kind}: .*{message}"):
        call()


def test_a_wrong_request_leaves_the_session_usable():
    session, x = session_of(MODEL), draw(2, 4)
    for count, feed, message in [
        (1, {"x": view(x)}, "has 2 outputs"),
        (2, {"x": view(WEIGHT)}, "expected float32"),
        (2, {"x": None}, "'x' is NULL"),
        (2, {}, "'x' is missing"),
    ]:
        with pytest.raises(CallError, match=f"^{INPUT_ERROR}: .*{message}"):
            run(session, count, **feed)
    assert_same([take(run(session, x=view(x))[0])], [x @ WEIGHT + BIAS])
    library.skewline_session_free(session)


def start(model, prompt, *options, **inputs):
    tensors = array_of(c.c_void_p, list(inputs.values()))
    ids = array_of(c.c_int64, prompt)
    return make(
        library.skewline_generation_start,
        model,
        ids,
        len(ids),
        texts(*options),
        texts(*inputs),
        tensors,
        len(inputs),
    )


def finish(generation):
    """Its tokens, and why they end."""
    tokens, token = [], c.c_int64()
    while token.value >= 0:
        check(library.skewline_generation_next(generation, c.byref(token)))
        tokens.append(token.value)
    reason = library.skewline_generation_stop_reason(generation)
    library.skewline_generation_free(generation)
    return tokens[:-1], reason


def test_a_language_model_generates(tmp_path):
    folder, prompt = genai_folder(tmp_path), prompt_of(9)
    model = make(library.skewline_language_model_open, bytes(folder), texts("--threads=1"))
    sizes = (
        library.skewline_language_model_vocabulary_size(model),
        library.skewline_language_model_context_length(model),
    )
    assert sizes == (VOCABULARY, CONTEXT)
    tokens, reason = finish(start(model, prompt, "--temperature=0", "--max-tokens=12", "--stop-tokens="))
    assert reason == MAX_TOKENS
    assert_greedy(folder / "model.onnx", prompt, tokens, 12)
    stopped = finish(start(model, prompt, "--temperature=0", f"--stop-tokens={tokens[5]}, {tokens[7]}"))
    assert stopped == (tokens[: min(tokens.index(tokens[5]), tokens.index(tokens[7]))], STOP_TOKEN)

    flags = (
        "--temperature=1.5",
        "--top-k=30",
        "--top-p=0.95",
        "--repetition-penalty=1.2",
        "--seed=7",
        "--max-tokens=12",
    )
    with skewline.LanguageModel(folder, threads=1) as twin:
        drawn = list(
            twin.generate(
                prompt, temperature=1.5, top_k=30, top_p=0.95, repetition_penalty=1.2, seed=7, max_tokens=12
            )
        )
    assert finish(start(model, prompt, *flags))[0] == drawn != tokens

    cancelled = start(model, prompt, "--stop-tokens=")
    library.skewline_generation_cancel(cancelled)
    assert finish(cancelled)[1] == CANCELLED
    for flag, message in [
        ("--top_k=3", "did you mean '--top-k'"),
        ("--top-p=0,5", "cannot be '0,5'"),
        ("--seed=-1", "cannot be"),
    ]:
        with pytest.raises(CallError, match=f"^{OPTION_ERROR}: .*{message}"):
            start(model, prompt, flag)
    with pytest.raises(CallError, match=f"^{INPUT_ERROR}: "):
        start(model, [VOCABULARY])
    orphan = start(model, prompt, "--stop-tokens=")
    library.skewline_language_model_free(model)
    with pytest.raises(CallError, match="closed"):
        finish(orphan)


def test_an_encoder_gets_its_inputs(tmp_path):
    folder, features = encoder_decoder_folder(tmp_path, reads_ids=False, is_merged=True), draw(1, 9, HIDDEN)
    model = make(library.skewline_language_model_open, bytes(folder), None)
    tokens, _ = finish(
        start(
            model, [1], "--temperature=0", "--max-tokens=8", "--stop-tokens=", input_features=view(features)
        )
    )
    library.skewline_language_model_free(model)
    assert_greedy(folder / "decoder_model.onnx", [1], tokens, 8, encoder_hidden_states=np.tanh(features))
