"""Regions and requests share plans and the results of shape arithmetic, whatever order the sizes come in."""

import random

import numpy as np
import pytest

import skewline
from helpers import Draw, assert_same, model_of, oracle


class RandomRegions:
    """Filters rows by data, and computes on them and on their counts."""

    def __init__(self, seed):
        self.choice, self.draw = random.Random(seed), Draw(seed)
        self.lines, self.tables, self.counts = [], ["x"], []
        self.weights = {"zero": np.array([0]), "one": np.array([1]), "four": np.array([4])}
        steps = [
            self.filter,
            self.count,
            self.count,
            self.project,
            self.scale,
            self.head,
            self.fill,
            self.add,
        ]
        self.count()
        for _ in range(16):
            self.choice.choice(steps)()

    def weight(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = array
        return name

    def emit(self, call, kind=None):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {call}")
        if kind is not None:
            kind.append(name)
        return name

    def a_table(self):
        return self.choice.choice(self.tables)

    def a_count(self):
        return self.choice.choice(self.counts)

    def filter(self):
        mask = self.emit(f"Greater(keys, {self.weight(self.draw(1))})")
        self.emit(f"Compress<axis = 0>(x, {mask})", self.tables)

    def count(self):
        self.emit(f"Shape<end = 1>({self.a_table()})", self.counts)

    def add(self):
        self.emit(
            f"{self.choice.choice(['Add', 'Min', 'Max'])}({self.a_count()}, {self.a_count()})", self.counts
        )

    def project(self):
        self.emit(f"MatMul({self.a_table()}, {self.weight(self.draw(4, 4))})", self.tables)

    def scale(self):
        factor = self.emit(f"Cast<to = 1>({self.a_count()})")
        self.emit(f"Mul({self.a_table()}, {factor})", self.tables)

    def head(self):
        """A slice of a weight is known while planning, but differs from layer to layer."""
        source = self.choice.choice([self.a_table(), self.weight(self.draw(3, 4))])
        self.emit(f"Slice({source}, zero, {self.a_count()})", self.tables)

    def fill(self):
        shape = self.emit(f"Concat<axis = 0>({self.a_count()}, four)")
        self.emit(f"Expand({self.weight(self.draw(1, 4))}, {shape})", self.tables)


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_random_regions_give_the_oracles_results(first):
    for seed in range(first, first + 40):
        graph = RandomRegions(seed)
        feeds = [{"x": graph.draw(rows, 4), "keys": graph.draw(rows)} for rows in (3, 5, 3, 1, 6, 5, 3, 6)]
        outputs = " ".join(graph.tables[1:] + graph.counts)
        model = model_of("  ".join(graph.lines), feeds[0], outputs, dynamic=True, **graph.weights)
        for value in model.graph.input[:1]:
            value.type.tensor_type.shape.dim[1].dim_value = 4
        ours, theirs = skewline.InferenceSession(model, backend="native"), oracle(model)
        for feed in feeds:
            results = ours.run(None, feed)
            assert_same(results, theirs.run(None, feed))
            # The caller owns them.
            for result in results:
                result[...] = 77
