"""Text in, text out, and `skewline generate`."""

import subprocess
import sys

import pytest

import skewline
from helpers import command
from language_models import genai_folder, write

tokenizers = pytest.importorskip("tokenizers")

TEMPLATE = """{% for message in messages %}
{% if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
{{ message.role }}: {{ message.content }}{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"""
OPTIONS = {"max_tokens": 60, "temperature": 40, "top_k": 0, "seed": 5}
FLAGS = ["--max-tokens", "60", "--temperature", "40", "--top-k", "0", "--seed", "5"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Each token is one byte, so most characters span several."""
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(128, 256)} | {
        chr(byte): byte for byte in range(128)
    }
    specials = [
        {"id": 256 + index, "content": word, "special": True}
        | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
        for index, word in enumerate(["<s>", "<pad>", "</s>"])
    ]
    tokenizer = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": specials,
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": [], "byte_fallback": True},
    }
    settings = {"chat_template": TEMPLATE, "eos_token": {"content": "</s>"}}
    return write(
        genai_folder(tmp_path_factory.mktemp("text")),
        {"tokenizer.json": tokenizer, "tokenizer_config.json": settings},
    )


def test_text_is_the_tokens_text(folder):
    model, prompt = skewline.LanguageModel(folder), "Grüße aus Köln, "
    generation = model.generate(prompt, **OPTIONS)
    text = "".join(generation)
    assert generation.tokens == list(model.generate(prompt.encode(), **OPTIONS))
    assert [c for c in text if c.isascii()] == [chr(token) for token in generation.tokens if token < 128]
    with pytest.raises(skewline.InputError, match="has 400 tokens"):
        model.generate("é" * 200)
    with pytest.raises(skewline.InputError, match="empty"):
        model.generate("")


def test_no_character_is_split(folder):
    from skewline._text import Text  # noqa: PLC0415

    pieces = Text(folder).pieces([*"aé€🙂".encode(), 257, *"bü".encode()[:-1]], before=list(b"x"))
    assert list(pieces) == ["a", "é", "€", "🙂", "b"]


def test_a_chat_goes_through_the_template(folder):
    pytest.importorskip("jinja2")
    model = skewline.LanguageModel(folder)
    reply = model.chat([{"role": "user", "content": "{{ 1 + 1 }}"}], **OPTIONS)
    list(reply)
    assert reply.tokens == list(model.generate([*b"user: {{ 1 + 1 }}", 258, *b"assistant:"], **OPTIONS))
    for messages, complaint in [
        ([{"role": "tool", "content": ""}], "no tools"),
        ("hello", "list of messages"),
        ([], "list of messages"),
    ]:
        with pytest.raises(skewline.InputError, match=complaint):
            model.chat(messages)


def test_a_template_stays_in_its_sandbox(folder, tmp_path):
    pytest.importorskip("jinja2")
    write(genai_folder(tmp_path), {"tokenizer.json": (folder / "tokenizer.json").read_text()})
    messages = [{"role": "user", "content": "Hello"}]
    with pytest.raises(skewline.ModelError, match="no chat template"):
        skewline.LanguageModel(tmp_path).chat(messages)
    write(tmp_path, {"chat_template.jinja": "{{ messages.__class__.__mro__ }}"})
    with pytest.raises(skewline.InputError, match="unsafe"):
        skewline.LanguageModel(tmp_path).chat(messages)


def test_a_missing_extra_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(skewline.Error, match=r"skewline\[text\]"):
        skewline.LanguageModel(folder).generate("Hello")


def run_generate(folder, *flags, given=""):
    words = ["skewline", "generate", folder, *FLAGS, *flags]
    done = subprocess.run(words, input=given.encode(), capture_output=True, check=False, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(), done.stderr.decode()


def test_the_command_continues_a_prompt(folder):
    text, report = run_generate(folder, "--prompt", "Grüße", "--threads", "1")
    assert text == "".join(skewline.LanguageModel(folder).generate("Grüße", **OPTIONS)) + "\n"
    assert "7 prompt tokens" in report
    assert "tokens/s" in report
    assert "either" in command("generate", folder, "--chat", "--prompt", "", status=2).stderr
    assert "prompt is empty" in command("generate", folder, "--prompt", "", status=1).stderr


def test_the_command_chats_without_reading_the_history_again(folder):
    pytest.importorskip("jinja2")
    text, report = run_generate(
        folder, "--chat", "--system", "Be as brief as you can.", given="Hello\r\n\nAgain\n"
    )
    model, messages, replies = (
        skewline.LanguageModel(folder),
        [{"role": "system", "content": "Be as brief as you can."}],
        "",
    )
    for line in ("Hello", "Again"):
        messages.append({"role": "user", "content": line})
        messages.append({"role": "assistant", "content": "".join(model.chat(messages, **OPTIONS))})
        replies += messages[-1]["content"] + "\n"
    assert text == replies
    assert ["cached" in line for line in report.splitlines()] == [False, True]
