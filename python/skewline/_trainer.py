"""Gradients and training."""

import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skewline import _native
from skewline._arguments import count, listed
from skewline._model import Model, Output, to_proto, to_source
from skewline._values import from_datum, to_datum

if TYPE_CHECKING:
    import onnx

Path = str | os.PathLike[str]


def grad(
    model: Model, output: Output = None, *, loss: str, wrt: str | Sequence[str] = ()
) -> "onnx.ModelProto | None":
    """Add an output WEIGHT_grad for each weight that `wrt` matches, as `skewline grad` does.

    Returns an `onnx.ModelProto`; or, given `output`, writes that file, of any size, and returns None.
    """
    return to_proto(_native.grad(to_source(model), output, loss, listed(wrt)))


class Validation(NamedTuple):
    """How the weights after `step` steps do on held-out data. Only cross-entropy has an accuracy."""

    step: int
    loss: float
    accuracy: float | None


class Trainer:
    """Trains the float32 weights of a model. The keywords are the flags of `skewline train`.

    A batch maps the model's inputs, and the target, to arrays with examples along the first axis.
    """

    def __init__(  # noqa: PLR0913
        self,
        model: Model,
        *,
        loss: str = "cross-entropy",
        prediction: str | None = None,
        target: str = "target",
        wrt: str | Sequence[str] = (),
        optimizer: str = "adamw",
        learning_rate: float = 1e-3,
        momentum: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float = 0,
        clip_norm: float | None = None,
        schedule: str = "constant",
        warmup_steps: int = 0,
        total_steps: int | None = None,
        seed: int = 0,
        dropout: bool = True,
        freeze_batch_norm: bool = False,
        accumulate: int = 1,
        recompute: str = "auto",
        max_memory: int | str | None = None,
        devices: str | Sequence[str] | None = None,
        stages: int | None = None,
        threads: int | None = None,
        replicas: int | None = None,
        pipeline: str = "1f1b",
        lora: int | None = None,
        lora_alpha: float | None = None,
    ) -> None:
        options = _native.TrainOptions()
        options.loss, options.prediction, options.target = loss, prediction or "", target
        options.wrt = listed(wrt)
        options.optimizer, options.learning_rate, options.momentum = optimizer, learning_rate, momentum
        options.beta2, options.epsilon = beta2, epsilon
        options.weight_decay, options.clip_norm = weight_decay, clip_norm or 0
        options.schedule, options.warmup_steps = schedule, warmup_steps
        options.total_steps = count("total_steps", total_steps)
        options.seed, options.dropout, options.freeze_batch_norm = seed, dropout, freeze_batch_norm
        options.accumulate, options.recompute = count("accumulate", accumulate), recompute
        if max_memory is not None:
            options.max_memory = str(max_memory)
        options.devices, options.stages = listed(devices), count("stages", stages)
        options.threads, options.replicas = count("threads", threads), count("replicas", replicas)
        options.pipeline, options.lora, options.lora_alpha = pipeline, count("lora", lora), lora_alpha or 0
        self.validations: list[Validation] = []
        """What each `fit` has found after each epoch."""
        self._native = _native.Trainer(to_source(model), options)
        self._inputs = {info.name: info for info in self._native.inputs()}

    @property
    def steps(self) -> int:
        """How many have been taken, those before a loaded checkpoint included."""
        return self._native.steps()

    @property
    def best_step(self) -> int | None:
        """The step whose weights `keep_best` has chosen, until the next step is taken."""
        return self._native.best_step() or None

    @property
    def rank(self) -> int:
        """0 unless it is an MPI job. Only rank 0 writes files and gets all weights."""
        return self._native.rank()

    def step(self, batch: Mapping[str, Any]) -> float:
        """Update the weights once, and return the loss from before that. A failed step changes nothing."""
        arrays = dict(batch)
        return self._native.step(self._feed(arrays))

    def fit(  # noqa: PLR0913
        self,
        data: Mapping[str, Any],
        *,
        batch_size: int = 32,
        epochs: int = 1,
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        on_step: Callable[[int, int, float], object] | None = None,
        validation: Mapping[str, Any] | None = None,
        keep_best: bool = False,
        on_validation: Callable[[Validation], object] | None = None,
    ) -> list[float]:
        """Take the steps that are still to come of a run over shuffled `data`, and return their losses.

        `on_step(step, total, loss)` is called after each. Without it, a terminal shows the progress.
        `validation` is scored after each epoch and at the end, into `validations` and for `on_validation`.
        With `keep_best`, `weights` and `save` then give the weights whose validation loss was lowest.
        Epochs count from the trainer's first step, and a run that has ended already is an OptionError.
        """
        losses: list[float] = []
        shows_progress = on_step is None and self.rank == 0 and sys.stderr is not None and sys.stderr.isatty()

        def report(step: int, total: int, loss: float) -> None:
            losses.append(loss)
            if shows_progress:
                print(f"\rstep {step} of {total}, loss {loss:.4g}\x1b[K", end="", file=sys.stderr, flush=True)
            if on_step:
                on_step(step, total, loss)

        def note(found: _native.Validation) -> None:
            result = Validation(found.step, found.loss, found.accuracy)
            self.validations.append(result)
            if shows_progress:
                accuracy = "" if result.accuracy is None else f", accuracy {result.accuracy:.2%}"
                print(
                    f"\rstep {result.step}: validation loss {result.loss:.4g}{accuracy}\x1b[K",
                    file=sys.stderr,
                )
            if on_validation:
                on_validation(result)

        arrays, held_out = dict(data), None if validation is None else dict(validation)
        sizes = count("batch_size", batch_size), count("epochs", epochs)
        period = count("checkpoint_every", checkpoint_every)
        held_out_feed = None if held_out is None else self._feed(held_out)
        try:
            self._native.fit(
                self._feed(arrays), *sizes, checkpoint, period, report, held_out_feed, keep_best, note
            )
        finally:
            if shows_progress:
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        if not losses:
            warnings.warn(
                f"the checkpoint is of step {self.steps}, so its run has ended already", stacklevel=2
            )
        return losses

    def validate(self, data: Mapping[str, Any], *, batch_size: int = 32) -> Validation:
        """Score the model as it would be saved, with no dropout. It changes nothing."""
        arrays = dict(data)
        found = self._native.validate(self._feed(arrays), count("batch_size", batch_size))
        return Validation(found.step, found.loss, found.accuracy)

    def weights(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the trained weights or adapters and of the running statistics, by name."""
        return {name: from_datum(datum) for name, datum in self._native.weights().items()}

    def save(self, path: Path) -> None:
        """Write the model, for inference, with these weights under their own names."""
        self._native.save(path)

    def save_checkpoint(self, path: Path) -> None:
        """Write all that training needs to go on, whole or not at all."""
        self._native.save_checkpoint(path)

    def load_checkpoint(self, path: Path) -> None:
        """With the same options, the run then goes on exactly as it would have."""
        self._native.load_checkpoint(path)

    def describe(self, *, lists_weights: bool = True) -> str:
        """The trained and the frozen weights, and after the first step the stages and their memory."""
        return self._native.describe(lists_weights)

    def _feed(self, arrays: dict[str, Any]) -> dict[str, _native.Datum]:
        """It borrows from `arrays`, which the caller keeps alive."""
        return {name: to_datum(value, self._inputs.get(name), True) for name, value in arrays.items()}
