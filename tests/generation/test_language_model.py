"""Token ids in, token ids out."""

import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import skewline
from language_models import (
    CONTEXT,
    HIDDEN,
    VOCABULARY,
    assert_greedy,
    encoder_decoder_folder,
    exact_logits,
    genai_folder,
    optimum_folder,
    prompt_of,
    weights,
)

GREEDY = {"temperature": 0, "stop_tokens": []}
PROMPTS = [prompt_of(length, seed) for seed, length in enumerate([1, 17, 32, 130, 290])]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return genai_folder(tmp_path_factory.mktemp("a model"))


@pytest.fixture(scope="module")
def model(folder):
    with skewline.LanguageModel(folder, threads=2, backend="native") as opened:
        yield opened


def greedy(model, prompt, count=24, **options):
    return list(model.generate(prompt, max_tokens=count, **GREEDY, **options))


def together(model, prompts):
    with ThreadPoolExecutor(len(prompts)) as threads:
        return list(threads.map(lambda prompt: greedy(model, prompt), prompts))


@pytest.mark.parametrize(
    ("make", "options", "cache"),
    [
        (genai_folder, {}, "in pages"),
        (genai_folder, {"stages": 2}, "in pages"),
        (genai_folder, {"backend": "ort"}, "passes through"),
        (genai_folder, {"devices": "ort:cpu", "backend": "auto", "threads": None}, "passes through"),
        (lambda path: genai_folder(path, ", local_window_size=40, softcap=3.0"), {}, "in pages"),
        (optimum_folder, {}, "in pages"),
        (lambda path: optimum_folder(path, window=20), {}, "passes through"),
        (lambda path: optimum_folder(path, architecture="unheard of"), {"stages": 2}, "passes through"),
    ],
)
def test_tokens_are_those_of_the_exact_model_alone_and_in_company(tmp_path, make, options, cache):
    with skewline.LanguageModel(make(tmp_path), **({"backend": "native", "threads": 2} | options)) as model:
        assert cache in model.describe()
        crowd = together(model, PROMPTS)
        for prompt, new in zip(PROMPTS, crowd, strict=True):
            assert_greedy(tmp_path / "model.onnx", prompt, new, 24)
        assert [greedy(model, prompt) for prompt in PROMPTS[:3]] == crowd[:3]


@pytest.mark.parametrize("make", [genai_folder, optimum_folder])
def test_a_compiled_decoder_lends_its_packed_weights(tmp_path, make):
    skewline.compile(make(tmp_path) / "model.onnx", tmp_path / "model.skw")
    model = skewline.LanguageModel(tmp_path / "model.skw", backend="native")
    assert "in pages" in model.describe()
    assert "mapped from the file" in model.describe()
    assert greedy(model, PROMPTS[1]) == greedy(skewline.LanguageModel(tmp_path), PROMPTS[1])


def test_a_shared_prefix_is_not_computed_again(folder):
    model, first = skewline.LanguageModel(folder, threads=1), prompt_of(100, 7)
    reply = greedy(model, first, 30)
    changed = [first[0] + 1, *first[1:]]
    for prompt, reused in [
        (first + reply + [5], 128),
        (first[:70] + [9] * 40, 64),
        (first[:64], 32),
        (changed, 0),
        (first[32:], 0),
    ]:
        generation = model.generate(prompt, max_tokens=10, **GREEDY)
        assert_greedy(folder / "model.onnx", prompt, list(generation), 10)
        assert generation.reused_tokens == reused


def test_why_it_stops(model):
    new = greedy(model, [3, 4])
    for prompt, options, tokens, reason in [
        ([3, 4], {"stop_tokens": [new[5]]}, new[: new.index(new[5])], "stop_token"),
        ([3, 4], {"max_tokens": 3}, new[:3], "max_tokens"),
        ([3, 4], {"max_tokens": 0}, [], "max_tokens"),
        (prompt_of(CONTEXT - 2), {}, greedy(model, prompt_of(CONTEXT - 2), 2), "context_full"),
        (prompt_of(CONTEXT), {}, [], "context_full"),
    ]:
        generation = model.generate(prompt, **(GREEDY | options))
        assert (list(generation), generation.stop_reason) == (tokens, reason)


def test_the_folder_gives_the_defaults(tmp_path, model):
    new = greedy(model, [3, 4])
    settings = json.loads(
        (genai_folder(tmp_path, do_sample=True, temperature=30.0) / "genai_config.json").read_text()
    )
    settings["model"]["eos_token_id"] = [new[2], 1000]
    (tmp_path / "genai_config.json").write_text(json.dumps(settings))
    other = skewline.LanguageModel(tmp_path)
    assert list(other.generate([3, 4], temperature=0)) == new[: new.index(new[2])]
    drawn = [
        list(other.generate([3, 4], max_tokens=24, stop_tokens=[], seed=seed))
        for seed in (1, 1, 2, None, None)
    ]
    assert drawn[0] == drawn[1]
    assert len({tuple(tokens) for tokens in [new, *drawn]}) == 5


@pytest.mark.parametrize(
    "options", [{"top_k": 0}, {"top_k": 5}, {"top_k": 0, "top_p": 0.5}, {"top_k": 8, "top_p": 0.7}]
)
def test_draws_follow_the_probabilities(folder, model, options):
    logits, draws = exact_logits(folder / "model.onnx", [3, 4])[-1].astype(float), 600
    order = np.argsort(-logits)[: options["top_k"] or None]
    shares = np.exp((logits[order] - logits.max()) / 20)
    shares = shares[: np.searchsorted(np.cumsum(shares), options.get("top_p", 1) * shares.sum()) + 1]
    shares /= shares.sum()
    started = [
        model.generate([3, 4], max_tokens=1, temperature=20, stop_tokens=[], seed=seed, **options)
        for seed in range(draws)
    ]
    counts = Counter(map(next, started))
    assert set(counts) <= set(order[: len(shares)])
    observed = np.array([counts[token] for token in order[: len(shares)]]) / draws
    assert np.abs(np.cumsum(observed - shares)).max() < 0.07


def test_a_penalty_acts_on_all_tokens_so_far(folder, model):
    tokens = prompt_of(150)
    for token in greedy(model, list(tokens), 8, repetition_penalty=3):
        logits, seen = exact_logits(folder / "model.onnx", tokens)[-1], np.unique(tokens)
        logits[seen] = np.where(logits[seen] < 0, logits[seen] * 3, logits[seen] / 3)
        assert token == logits.argmax()
        tokens.append(token)


def test_users_wait_for_memory_and_one_who_stops_reading_blocks_nobody(folder, model):
    small = skewline.LanguageModel(folder, threads=2, max_memory="1MiB")
    prompts = [prompt_of(250, seed) for seed in range(5)]
    assert sum(map(len, prompts)) * 2 * 2 * 2 * 16 * 4 > 2**20 / 4
    assert together(small, prompts) == [greedy(model, prompt) for prompt in prompts]
    turns = zip(*(small.generate(prompt, max_tokens=60, **GREEDY) for prompt in prompts), strict=True)
    assert np.transpose(list(turns)).tolist() == [greedy(model, prompt, 60) for prompt in prompts]


def test_one_who_fails_or_leaves_disturbs_nobody(tmp_path):
    tables = weights()
    tables["embedding"][257] = np.nan
    tables |= {name: tables[name][:100] for name in ("cos", "sin")}
    model = skewline.LanguageModel(genai_folder(tmp_path, tables=tables), threads=2)
    prompts = [[3, 4], [257], prompt_of(120), [8], [9]]
    good, poisoned, too_long, closed, dropped = (
        model.generate(prompt, max_tokens=40, **GREEDY) for prompt in prompts
    )
    next(closed)
    closed.close()
    del dropped
    assert (list(closed), closed.stop_reason) == ([], "cancelled")
    for generation, message in [(poisoned, "not finite"), (too_long, "outside its cos_cache")]:
        with pytest.raises(skewline.Error, match=message):
            list(generation)
        assert generation.stop_reason == "failed"
    assert_greedy(tmp_path / "model.onnx", [3, 4], list(good), 40)
    assert_greedy(tmp_path / "model.onnx", [5], greedy(model, [5]), 24)


def test_closing_fails_what_has_not_ended(folder):
    model = skewline.LanguageModel(folder)
    generation = model.generate([3], **GREEDY)
    model.close()
    for attempt in (lambda: list(generation), lambda: model.generate([3])):
        with pytest.raises(skewline.Error, match="was closed"):
            attempt()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_refused_and_does_not_hang(model):
    if (child := os.fork()) == 0:
        try:
            model.generate([3])
        except skewline.Error as error:
            os._exit("forked" not in str(error))
        os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        ([], {}, skewline.InputError, "prompt is empty"),
        ([VOCABULARY], {}, skewline.InputError, "token 259, but the model's are from 0 to 258"),
        ([-1], {}, skewline.InputError, "token -1"),
        ([2**70], {}, skewline.InputError, "out of range"),
        ([[1, 2]], {}, skewline.InputError, "flat list"),
        ([0] * (CONTEXT + 1), {}, skewline.InputError, "321 tokens, but the model's context holds only 320"),
        ([1], {"stop_tokens": [999]}, skewline.InputError, "stop_tokens has the token 999"),
        ([1], {"inputs": {"x": np.zeros(1)}}, skewline.InputError, "no encoder"),
        ([1], {"max_tokens": -1}, skewline.OptionError, "max_tokens"),
        ([1], {"max_tokens": 1.5}, skewline.OptionError, "max_tokens"),
        ([1], {"temperature": float("nan")}, skewline.OptionError, "temperature"),
        ([1], {"top_k": -1}, skewline.OptionError, "top_k"),
        ([1], {"top_p": 0}, skewline.OptionError, "top_p"),
        ([1], {"heat": 1}, TypeError, "no option 'heat'"),
        ("text", {}, skewline.ModelError, "tokenizer.json"),
    ],
)
def test_bad_requests(model, prompt, options, error, message):
    with pytest.raises(error, match=message):
        model.generate(prompt, **options)


def test_bad_folders_and_options(tmp_path):
    def refuse(message, error=skewline.ModelError, **options):
        with pytest.raises(error, match=message):
            skewline.LanguageModel(tmp_path / "model", **options)

    refuse("there is no folder")
    folder = optimum_folder(tmp_path / "model")
    refuse("no replicas", skewline.OptionError, replicas=2)
    refuse("too small", skewline.OptionError, max_memory=1000)
    graph = onnx.load(folder / "model.onnx")
    graph.graph.input.append(onnx.helper.make_tensor_value_info("pixel_values", onnx.TensorProto.FLOAT, [1]))
    onnx.save(graph, folder / "model.onnx")
    refuse("architecture 'llama' is not supported.*'pixel_values'")
    (folder / "model.onnx").unlink()
    refuse("has no model.onnx")
    (folder / "config.json").write_text('{"model_type": "llama"}')
    refuse("config.json.*vocab_size")
    (folder / "config.json").unlink()
    refuse("neither genai_config.json nor config.json")


@pytest.mark.parametrize("is_merged", [False, True])
def test_an_encoder_gets_the_prompt(tmp_path, is_merged):
    model = skewline.LanguageModel(
        encoder_decoder_folder(tmp_path, True, is_merged), threads=2, backend="native"
    )
    for prompt, new in zip(PROMPTS[:3], together(model, PROMPTS[:3]), strict=True):
        encoded = weights()["embedding"][prompt][None]
        assert_greedy(tmp_path / "decoder_model.onnx", [1], new, 24, encoder_hidden_states=encoded)


def test_a_decoder_of_any_name_finds_its_encoder(tmp_path):
    folder = encoder_decoder_folder(tmp_path, True, True)
    renamed = tmp_path / "mine.skw"
    skewline.compile(tmp_path / "decoder_model_merged.onnx", renamed)
    wanted = greedy(skewline.LanguageModel(folder), PROMPTS[0], 5)
    assert greedy(skewline.LanguageModel(renamed), PROMPTS[0], 5) == wanted


def test_an_encoder_gets_its_own_inputs_and_the_decoder_follows_its_script(tmp_path, draw):
    features, suppressed = draw(1, 9, HIDDEN), list(range(100))
    script = {
        "forced_decoder_ids": [[1, None], [2, 7]],
        "lang_to_id": {"a": 5, "b": 6},
        "no_timestamps_token_id": 8,
    }
    model = skewline.LanguageModel(
        encoder_decoder_folder(tmp_path, False, True, suppress_tokens=suppressed, **script), backend="native"
    )
    for prompt in ([], [1, 6]):
        tokens = (prompt or [1]) + greedy(model, prompt, 12, inputs={"input_features": features})
        logits = exact_logits(
            tmp_path / "decoder_model.onnx", tokens[:-1], encoder_hidden_states=np.tanh(features)
        )
        assert tokens[1:4] == [6 if prompt else 5 + logits[0, 5:7].argmax(), 7, 8]
        assert tokens[4:] == (100 + logits[3:, 100:].argmax(1)).tolist()
    with pytest.raises(skewline.InputError, match="'input_features' is missing"):
        model.generate([1])


def test_ranks_give_the_tokens_of_one_process(folder, model):
    script = """if True:
        import json, sys, skewline
        with skewline.LanguageModel(sys.argv[1], devices="mpi") as model:
            started = [model.generate(ids, max_tokens=24, temperature=0, stop_tokens=[]) for ids in json.loads(sys.argv[2])]
            tokens = [list(generation) for generation in started]
            if model.rank == 0:
                print(tokens)
    """
    words = ["mpiexec", "-n", "2", sys.executable, "-c", script, folder, json.dumps(PROMPTS)]
    done = subprocess.run(words, capture_output=True, text=True, check=False, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [greedy(model, prompt) for prompt in PROMPTS]
