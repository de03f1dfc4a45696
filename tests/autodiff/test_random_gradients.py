"""Gradients of random graphs. `python test_random_gradients.py FIRST COUNT` checks many."""

import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import skewline
from helpers import oracle
from rewrite.random_graphs import Generator


class SmoothGenerator(Generator):
    def add_branch(self, *_):
        """If has no gradient rule, and nor have Resize and Einsum."""

    add_resize = add_einsum = add_branch

    def add_pool(self, x, others):
        """The gradient of a pool with `auto_pad` needs fixed sizes."""
        return None if any(x.loose[2:]) else super().add_pool(x, others)

    def scored_model(self):
        """A weight `gain` scales the input, so that gradients pass through every node."""
        model, dims = self.model()
        graph = model.graph
        for node in graph.node:
            node.input[:] = ["scaled" if name == "x" else name for name in node.input]
        results = ["scaled" if output.name == "x" else output.name for output in graph.output]
        self.nodes = [helper.make_node("Mul", ["x", "gain"], ["scaled"]), *graph.node]
        means = [self.op("ReduceMean", self.op("Sin", name), keepdims=0) for name in results]
        self.nodes.append(helper.make_node("Sum", means, ["loss"]))
        gain = self.numbers.uniform(0.5, 1.5, [size if isinstance(size, int) else 1 for size in dims])
        weights = [*graph.initializer, numpy_helper.from_array(gain.astype(np.float32), "gain")]
        loss = helper.make_tensor_value_info("loss", TensorProto.FLOAT, [])
        graph.CopyFrom(helper.make_graph(self.nodes, "scored", graph.input, [loss], weights))
        return model, dims


def check(seed):
    """Our kernels, in any stages, against ONNX Runtime on the exported gradients."""
    generator = SmoothGenerator(seed)
    model, dims = generator.scored_model()
    wrt = [
        "gain",
        *(w.name for w in model.graph.initializer if w.data_type == TensorProto.FLOAT and len(w.dims) > 1),
    ]
    exported = oracle(skewline.grad(model, loss="loss", wrt=wrt))
    options = {"loss": "loss", "wrt": wrt, "optimizer": "sgd", "learning_rate": 1, "momentum": 0}
    options |= {
        "freeze_batch_norm": True,
        "dropout": False,
        "recompute": ["none", "stage", "layer"][seed % 3],
    }
    for feed, stages in zip(generator.feeds(dims), (1 + seed % 2, 3), strict=True):
        trainer = skewline.Trainer(model, stages=stages, threads=1, **options)
        before = trainer.weights()
        loss, *gradients = exported.run(["loss", *(f"{name}_grad" for name in before)], feed)
        assert trainer.step(feed) == pytest.approx(loss, abs=1e-4)
        for (name, after), gradient in zip(trainer.weights().items(), gradients, strict=True):
            np.testing.assert_allclose(
                before[name] - after, gradient, atol=1e-4 * max(np.abs(gradient).max(), 1)
            )


@pytest.mark.parametrize("seed", range(150))
def test_random_graph(seed):
    check(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except Exception as error:
            print(f"seed {seed}: {' '.join(str(error).split())[:200]}", flush=True)
