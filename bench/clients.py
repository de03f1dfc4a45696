"""The work of five published programs, once they are loaded, on ONNX Runtime and on `skewline.onnxruntime`.

It needs `pip install rapidocr magika piper-tts faster-whisper fastembed`, and downloads two models.
"""

import argparse
import inspect
import json
import statistics
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import onnxruntime

import skewline.onnxruntime

Work = Callable[[], object]

SENTENCES = [
    "The quick brown fox jumps over the lazy dog.",
    "Invoice 2041 is due on 17 March.",
    "Keep it dry.",
]
THEIR_SESSION = onnxruntime.InferenceSession


class EitherSession:
    """Stands for a client's session, so that one loaded client can take turns on both runtimes."""

    uses_ours = False

    def __init__(self, model: str | bytes, sess_options: Any = None, **keywords: object) -> None:  # noqa: ANN401
        threads = sess_options.intra_op_num_threads if sess_options else 0
        options = skewline.onnxruntime.SessionOptions(intra_op_num_threads=threads)
        self._theirs = THEIR_SESSION(model, sess_options, **keywords)
        self._ours = skewline.onnxruntime.InferenceSession(model, options)

    def run(self, names: list[str] | None, feed: dict[str, object], run_options: object = None) -> object:
        return self._ours.run(names, feed) if self.uses_ours else self._theirs.run(names, feed, run_options)

    def __getattr__(self, name: str) -> object:
        return getattr(self._theirs, name)


def rapidocr() -> Work:
    page = import_module("PIL.Image").new("RGB", (900, 300), "white")
    font = import_module("PIL.ImageFont").load_default(36)
    import_module("PIL.ImageDraw").Draw(page).text((30, 30), "\n".join(SENTENCES), "black", font, spacing=40)
    reader = import_module("rapidocr").RapidOCR()
    return lambda: reader(page)


def magika() -> Work:
    texts = [
        inspect.getsource(inspect),
        json.dumps(dict(enumerate(SENTENCES)), indent=2),
        " ".join(SENTENCES),
    ]
    model = import_module("magika").Magika()
    return lambda: [model.identify_bytes(text.encode()) for text in texts * 4]


def piper() -> Work:
    package, download = import_module("piper"), import_module("huggingface_hub").hf_hub_download
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = package.PiperVoice.load(*(download("rhasspy/piper-voices", name + end) for end in ("", ".json")))
    return lambda: list(
        voice.synthesize(SENTENCES[1], package.SynthesisConfig(noise_scale=0, noise_w_scale=0))
    )


def faster_whisper() -> Work:
    """Its voice detector, which is all that it runs in ONNX Runtime."""
    audio = np.random.default_rng(0).standard_normal(30 * 16000).astype(np.float32) / 10
    detector = import_module("faster_whisper.vad")
    return lambda: detector.get_speech_timestamps(audio)


def fastembed() -> Work:
    embedding, kinds = (
        import_module("fastembed").TextEmbedding,
        import_module("fastembed.common.model_description"),
    )
    name = "Xenova/all-MiniLM-L6-v2"
    embedding.add_custom_model(name, kinds.PoolingType.MEAN, True, kinds.ModelSource(hf=name), dim=384)
    model = embedding(name)
    return lambda: list(model.embed(SENTENCES * 12, batch_size=5))


def seconds_of(work: Work, uses_ours: bool) -> float:
    EitherSession.uses_ours = uses_ours
    # The other runtime's threads spin for a while after its turn.
    time.sleep(0.2)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    onnxruntime.InferenceSession = EitherSession
    for client in (rapidocr, magika, piper, faster_whisper, fastembed):
        loaded = client()
        pairs = [(seconds_of(loaded, False), seconds_of(loaded, True)) for _ in range(rounds + 1)][1:]
        theirs, ours = np.median(pairs, axis=0) * 1e3
        ratio = statistics.median(slow / fast for slow, fast in pairs)
        print(
            f"{client.__name__:15} ONNX Runtime {theirs:6.0f} ms  Skewline {ours:6.0f} ms  {ratio:.2f} times",
            flush=True,
        )
