"""Text generation beside its peers, against this machine's bandwidth, and with eight users.

FOLDER is an export of onnxruntime-genai's builder. Under mpiexec, give --ranks.
"""

import argparse
import json
import resource
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import skewline  # first, since its C++ library is newer than the others'

# isort: split
import numpy as np

PROMPT, NEW, USERS = 512, 64, 8
Tokens = Callable[[list[int]], Iterator[object]]
RANDOM = np.random.default_rng(0)


def fresh_prompt(length: int) -> list[int]:
    """No two share a prefix."""
    return list(map(int, RANDOM.integers(100, 10_000, length)))


def ours(model: skewline.LanguageModel) -> Tokens:
    return lambda ids: model.generate(ids, max_tokens=NEW, temperature=0, stop_tokens=[])


def genai(folder: Path, threads: int) -> Tokens:
    import onnxruntime_genai  # noqa: PLC0415  (ranks do without it)

    config = onnxruntime_genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = onnxruntime_genai.Model(config)

    def tokens(ids: list[int]) -> Iterator[object]:
        options = onnxruntime_genai.GeneratorParams(model)
        options.set_search_options(min_length=len(ids) + NEW, max_length=len(ids) + NEW + 1, do_sample=False)
        generator = onnxruntime_genai.Generator(model, options)
        generator.append_tokens(ids)
        for _ in range(NEW):
            yield generator.generate_next_token()

    return tokens


def carried(folder: Path, threads: int) -> Tokens:
    """A loop of the user's own, around a session that carries the cache."""
    layers = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    names = [f"{layer}.{kind}" for layer in range(layers["num_hidden_layers"]) for kind in ("key", "value")]
    carry = {f"present.{name}": f"past_key_values.{name}" for name in names}
    session = skewline.InferenceSession(folder / layers["filename"], threads=threads, carry=carry)
    empty = np.zeros((1, layers["num_key_value_heads"], 0, layers["head_size"]), np.float32)

    def tokens(ids: list[int]) -> Iterator[object]:
        pasts = dict.fromkeys(carry.values(), empty)
        for length in range(len(ids), len(ids) + NEW):
            feed = {"input_ids": np.array([ids]), "attention_mask": np.ones((1, length), np.int64)}
            ids, pasts = [session.run(["logits"], feed | pasts)[0][0, -1].argmax()], {}
            yield ids

    return tokens


def llama_rates(program: Path, model: Path, threads: int) -> tuple[float, float]:
    """Each is the better of those with and without its flash attention."""

    def best(*flags: object) -> float:
        words = [program, "-m", model, "-t", threads, "-r", 1, "-fa", "0,1", "-o", "json", *flags]
        runs = json.loads(subprocess.run(list(map(str, words)), capture_output=True, check=True).stdout)
        return float(max(run["avg_ts"] for run in runs))

    return best("-p", PROMPT, "-n", 0), best("-p", 0, "-n", NEW, "-d", PROMPT)


def rates(tokens: Tokens) -> tuple[float, float]:
    """Tokens a second, of the prompt and of the rest."""
    ids, start = fresh_prompt(PROMPT), time.perf_counter()
    times = [time.perf_counter() for _ in tokens(ids)]
    return PROMPT / (times[0] - start), (NEW - 1) / (times[-1] - times[0])


def crowd_rate(tokens: Tokens, threads: int) -> float:
    """New tokens a second, where so many users at a time have a short prompt."""
    prompts, start = [fresh_prompt(16 + 6 * user) for user in range(USERS)], time.perf_counter()
    with ThreadPoolExecutor(threads) as users:
        count = sum(users.map(lambda ids: len(list(tokens(ids))), prompts))
    return count / (time.perf_counter() - start)


def bandwidth(threads: int, size: int) -> float:
    """Bytes a second at which the threads read an array of that size again and again."""
    shares, best = np.array_split(np.ones(size // 4, np.int32), threads), 0.0
    with ThreadPoolExecutor(threads) as readers:
        for _ in range(12):
            start = time.perf_counter()
            list(readers.map(np.max, shares))
            best = max(best, size / (time.perf_counter() - start))
    return best


def bytes_for_a_token(folder: Path) -> int:
    """The weights, and the keys and values at the mean length."""
    layers = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    position = 2 * 4 * layers["num_hidden_layers"] * layers["num_key_value_heads"] * layers["head_size"]
    return int((folder / f"{layers['filename']}.data").stat().st_size + position * (PROMPT + NEW // 2))


def on_ranks(folder: Path, rounds: int) -> None:
    with skewline.LanguageModel(folder, devices="mpi") as model:
        rank = model.rank
        if rank == 0:
            rate = statistics.median(crowd_rate(ours(model), USERS) for _ in range(rounds))
            print(f"{USERS} users at once: {rate:.0f} tokens/s")
    print(f"rank {rank}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB at most")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--ranks", action="store_true")
    parser.add_argument(
        "--llama", nargs=2, type=Path, metavar=("LLAMA_BENCH", "GGUF"), help="of the same weights"
    )
    flags = parser.parse_args()
    if flags.ranks:
        return on_ranks(flags.folder, flags.rounds)

    own = ours(skewline.LanguageModel(flags.folder, threads=flags.threads))
    runs = {
        "Skewline": partial(rates, own),
        "onnxruntime-genai": partial(rates, genai(flags.folder, flags.threads)),
        "a session with carry": partial(rates, carried(flags.folder, flags.threads)),
    }
    if flags.llama:
        runs["llama.cpp"] = partial(llama_rates, flags.llama[0], flags.llama[1], flags.threads)
    rounds = np.array([[run() for run in runs.values()] for _ in range(flags.rounds + 1)][1:])
    medians, leads = np.median(rounds, 0), np.median(rounds[:, :1] / rounds, 0)
    print("| Runtime | Prompt, tokens/s | Decoding | Skewline's lead in each |")
    for name, (prompt, decoding), lead in zip(runs, medians, leads, strict=True):
        print(f"| {name} | {prompt:.0f} | {decoding:.0f} | {lead[0]:.2f}, {lead[1]:.2f} |")
    size = bytes_for_a_token(flags.folder)
    used, limit = size * medians[0, 1], bandwidth(flags.threads, size)
    print(
        f"decoding reads {used / 1e9:.1f} GB/s, {used / limit:.0%} of the {limit / 1e9:.1f} of a plain loop"
    )
    apart, together = np.median(
        [[crowd_rate(own, 1), crowd_rate(own, USERS)] for _ in range(flags.rounds)], 0
    )
    print(
        f"{USERS} users: {together:.0f} tokens/s at once, {apart:.0f} in turn, {together / apart:.2f} times"
    )
    return None


if __name__ == "__main__":
    main()
