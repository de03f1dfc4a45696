"""Put a sentiment model and reviews in a folder: `export_sentiment.py FOLDER`, in the peers' environment.

A language model wrote the clauses. Each review joins praise with blame, so that many lie near the boundary
between the labels, where quantizing can change the answer. The two sets of reviews share no clause.
"""

import json
import sys
from pathlib import Path

import torch
import transformers

from export_models import save

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PRAISE = [
    "the lead actress is a delight",
    "the score is lovely",
    "it has some good jokes",
    "the photography is handsome enough",
    "the first hour moves briskly",
    "the children are natural on screen",
    "the ending is quietly moving",
    "it takes a few real risks",
    "the villain has a certain charm",
    "the dialogue now and then sparkles",
    "the sets are full of invention",
    "it means well",
    "the chase through the market is thrilling",
    "the director clearly loves these people",
    "it is easy to watch",
    "the old songs still work",
]
BLAME = [
    "the plot makes little sense",
    "it runs twenty minutes too long",
    "the romance feels forced",
    "we have seen most of it before",
    "the middle sags a bit",
    "the effects look cheap",
    "the hero is hard to like",
    "it explains too much",
    "the accents wander",
    "the twist is easy to guess",
    "the editing is sometimes choppy",
    "it is rather slight",
    "the minor parts are thinly written",
    "the tone is uneven",
    "a few scenes fall flat",
    "the narration is not needed",
]
CALIBRATION_CLAUSES = 4


def reviews(praise: list[str], blame: list[str]) -> list[str]:
    pairs = [(good, bad) for good in praise for bad in blame]
    return [text for good, bad in pairs for text in (f"{good}, though {bad}.", f"{bad}, and {good}.")]


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    sets = {
        "calibration": reviews(PRAISE[:CALIBRATION_CLAUSES], BLAME[:CALIBRATION_CLAUSES]),
        "test": reviews(PRAISE[CALIBRATION_CLAUSES:], BLAME[CALIBRATION_CLAUSES:]),
    }
    tokens = {name: tokenizer(texts)["input_ids"] for name, texts in sets.items()}
    (folder / "reviews.json").write_text(json.dumps(tokens))
    if not (folder / "float.onnx").exists():
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            MODEL, attn_implementation="eager"
        )
        inputs = {"input_ids": torch.tensor(tokens["test"][:1])}
        save(model.eval(), inputs, {"input_ids": {0: "batch", 1: "seq"}}, folder / "float.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
