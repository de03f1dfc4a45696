"""Embed a few hundred sentences with MiniLM through two pipeline stages, and search them."""

import argparse
import itertools
import logging
import statistics
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import tokenizers
from numpy.typing import NDArray

import seeded_encoder
import skewline

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
ROUNDS = 3

WHO = ["The night nurse", "My neighbour", "A retired pilot", "Our youngest engineer", "The village baker"]
DID_WHAT = [
    "patched the punctured tyre of a bicycle",
    "simmered a pot of lentil soup",
    "tuned the old piano in the hall",
    "planted tomatoes along the south wall",
    "traced the memory leak to a logging library",
    "read a long novel about whalers",
    "rowed across the frozen harbour",
    "argued with the bank about a mortgage",
    "photographed a comet through a borrowed telescope",
    "trained a sheepdog to answer a whistle",
    "repainted the kitchen a pale green",
    "lost a game of chess to a child",
    "translated a letter from Portuguese",
    "climbed the ridge in thick fog",
    "stitched a wound with steady hands",
]
WHEN = [
    "before sunrise",
    "on a wet Tuesday",
    "while the rest of the town was watching the football",
    "last spring",
]

Tokenize = Callable[[str], list[int]]


def fetch_model(scratch: Path) -> tuple[Path, Tokenize]:
    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    try:
        tokenizer = tokenizers.Tokenizer.from_file(
            huggingface_hub.hf_hub_download(REPOSITORY, "tokenizer.json")
        )
        path = Path(huggingface_hub.hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    except Exception:  # The client's errors share no narrower base.
        print(f"Cannot download {REPOSITORY}, so this is its architecture with seeded weights.")
        config, path = seeded_encoder.Config(), scratch / "seeded.onnx"
        onnx.save(seeded_encoder.build(config), path)
        return path, lambda text: [
            zlib.crc32(word.encode()) % config.vocabulary for word in text.lower().split()
        ]
    # Version 1 of tokenizers has another interface.
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = None  # type: ignore[misc]
        tokenizer = tokenizer.compile()
    else:
        tokenizer.no_padding()
    print(f"Model: {REPOSITORY}")
    return path, lambda text: tokenizer.encode(text).ids


def feed_for(tokens: list[int]) -> dict[str, NDArray[np.int64]]:
    ids = np.array([tokens], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def embedding(hidden_states: NDArray[np.float32]) -> NDArray[np.float32]:
    mean = hidden_states[0].mean(axis=0)
    return np.asarray(mean / np.linalg.norm(mean))


def seconds(work: Callable[[], object]) -> float:
    time.sleep(0.2)  # lets the other runtime's threads go to sleep
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def search(path: Path, tokenize: Tokenize, query: str) -> None:
    sentences = [f"{' '.join(parts)}." for parts in itertools.product(WHO, DID_WHAT, WHEN)]
    feeds = [feed_for(tokenize(sentence)) for sentence in sentences]

    session = skewline.InferenceSession(path, stages=2, backend="native")
    states = [outputs[0] for outputs in session.map(feeds)]
    print(f"\n{session.describe()}")

    wanted = embedding(session.run(None, feed_for(tokenize(query)))[0])
    scores = np.array([embedding(state) for state in states]) @ wanted
    print(f'Of {len(sentences)} sentences, the closest to "{query}":')
    for index in np.argsort(-scores)[:3]:
        print(f"  {scores[index]:.3f}  {sentences[index]}")

    rival = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    difference = max(
        np.abs(rival.run(None, feed)[0] - state).max() for feed, state in zip(feeds, states, strict=True)
    )
    print(f"\nLargest difference from ONNX Runtime: {difference:.1e}")

    rounds = [
        (
            seconds(lambda: list(session.map(feeds))),
            seconds(lambda: [rival.run(None, feed) for feed in feeds]),
        )
        for _ in range(ROUNDS)
    ]
    ours, theirs = (len(feeds) / statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"Skewline      {ours:5.0f} sentences/s ({ours / theirs:.2f}x)")
    print(f"ONNX Runtime  {theirs:5.0f} sentences/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query", nargs="?", default="Who fixed a bug in some software?")
    query = parser.parse_args().query
    with tempfile.TemporaryDirectory() as scratch:
        search(*fetch_model(Path(scratch)), query)


if __name__ == "__main__":
    main()
