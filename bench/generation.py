"""Text generation beside onnxruntime-genai, against this machine's bandwidth, and with eight users.

FOLDER is an export of onnxruntime-genai's builder. Under mpiexec, give --ranks.
"""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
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
    flags = parser.parse_args()
    if flags.ranks:
        return on_ranks(flags.folder, flags.rounds)

    own, peer = (
        ours(skewline.LanguageModel(flags.folder, threads=flags.threads)),
        genai(flags.folder, flags.threads),
    )
    rounds = np.array([[rates(own), rates(peer)] for _ in range(flags.rounds + 1)][1:])
    medians, ratios = np.median(rounds, 0), np.median(rounds[:, 0] / rounds[:, 1], 0)
    for index, phase in enumerate(["prompt", "decoding"]):
        rate, other = medians[:, index]
        print(f"{phase}: {rate:.0f} tokens/s against {other:.0f}, {ratios[index]:.2f} times")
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
