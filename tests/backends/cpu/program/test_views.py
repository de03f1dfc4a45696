"""Nodes that only move elements become views and pieces of one another."""

import random

import numpy as np
import pytest

import skewline
from helpers import Draw, assert_same, kernels_of, model_of, oracle

SIZES = [1, 2, 3, 4, 6, 16, 48, 128]


class RandomGraph:
    """Moves, joins and computes on whatever it has made so far."""

    def __init__(self, seed):
        self.choice, self.draw = random.Random(seed), Draw(seed)
        self.lines, self.weights = [], {}
        shapes = [
            [self.choice.choice(SIZES[:5]) for _ in range(rank)] + [self.pick(SIZES)] for rank in (2, 3)
        ]
        self.feed = {name: self.draw(*shape) for name, shape in zip("xz", shapes, strict=True)}
        self.values = [(name, list(array.shape)) for name, array in self.feed.items()]
        steps = [self.transpose, self.slice, self.split, self.gather, self.expand, self.reshape, self.concat]
        steps += [self.concat, self.add, self.activate, self.project, self.multiply, self.softmax]
        steps += [self.index_elements]
        for _ in range(24):
            name, shape = self.pick(self.values[-4:] if self.choice.random() < 0.7 else self.values)
            if np.prod(shape) < 20_000:
                self.pick(steps)(name, list(shape), self.choice.randrange(len(shape)))

    def pick(self, options):
        return self.choice.choice(options)

    def constant(self, array):
        name = f"w{len(self.weights)}"
        self.weights[name] = np.asarray(array)
        return name

    def emit(self, call, *shapes):
        made = [(f"v{len(self.values) + index}", shape) for index, shape in enumerate(shapes)]
        self.lines.append(f"{', '.join(name for name, _ in made)} = {call}")
        self.values += made

    def index_elements(self, x, shape, axis):
        """The indices repeat along some axes, and leave out the end of others."""
        sizes = [size if self.choice.random() < 0.8 else self.choice.randint(1, size) for size in shape]
        sizes[axis] = self.choice.randint(1, 5)
        given = [self.pick([1, 1, size]) if other != axis else size for other, size in enumerate(sizes)]
        numbers = (self.draw(*given) * 99).astype(np.int64) % (2 * shape[axis]) - shape[axis]
        indices = f"i{len(self.values)}"
        self.feed[f"{indices}_given"] = numbers
        self.lines.append(f"{indices} = Expand({indices}_given, {self.constant(sizes)})")
        self.emit(f"GatherElements<axis = {axis}>({x}, {indices})", sizes)
        if self.choice.random() < 0.6:
            how = f'axis = {axis}, reduction = "{self.pick(["add", "max"])}"'
            self.emit(f"ScatterElements<{how}>({x}, {indices}, {self.values[-1][0]})", shape)

    def transpose(self, x, shape, _):
        order = self.choice.sample(range(len(shape)), len(shape))
        self.emit(f"Transpose<perm={order}>({x})", [shape[axis] for axis in order])

    def slice(self, x, shape, axis):
        start, step = self.choice.randrange(shape[axis]), self.pick([1, 1, 1, 2, -1])
        shape[axis] = len(range(shape[axis])[start::step])
        lists = ", ".join(self.constant([number]) for number in (start, step * 10**6, axis, step))
        self.emit(f"Slice({x}, {lists})", shape)

    def split(self, x, shape, axis):
        if shape[axis] > 1:
            sizes = [shape[axis] // 2, shape[axis] - shape[axis] // 2]
            shapes = [[*shape[:axis], size, *shape[axis + 1 :]] for size in sizes]
            self.emit(f"Split<axis={axis}>({x}, {self.constant(sizes)})", *shapes)

    def gather(self, x, shape, axis):
        if len(shape) > 2:
            size = shape.pop(axis)
            self.emit(f"Gather<axis={axis}>({x}, {self.constant(self.choice.randrange(-size, size))})", shape)

    def expand(self, x, shape, _):
        grown = [self.pick([1, 3, 16]) if size == 1 else size for size in shape]
        self.emit(f"Expand({x}, {self.constant(grown)})", grown)

    def reshape(self, x, shape, axis):
        if axis > 0 and len(shape) > 2 and self.choice.random() < 0.5:
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        elif len(shape) < 5:
            factor = self.pick([size for size in SIZES if shape[axis] % size == 0])
            shape[axis : axis + 1] = [shape[axis] // factor, factor]
        self.emit(f"Reshape({x}, {self.constant(shape)})", shape)

    def concat(self, x, shape, axis):
        axis = self.pick([axis, len(shape) - 1])
        rest = lambda sizes: (len(sizes), sizes[:axis], sizes[axis + 1 :])  # noqa: E731
        fitting = [value for value in self.values if rest(value[1]) == rest(shape)]
        pieces = [(x, shape), *self.choice.choices(fitting, k=self.pick([1, 2]))]
        self.choice.shuffle(pieces)
        joined = [*shape[:axis], sum(sizes[axis] for _, sizes in pieces), *shape[axis + 1 :]]
        self.emit(f"Concat<axis={axis}>({', '.join(name for name, _ in pieces)})", joined)

    def add(self, x, shape, _):
        self.emit(f"Add({x}, {self.pick([name for name, sizes in self.values if sizes == shape])})", shape)

    def activate(self, x, shape, _):
        self.emit(f"{self.pick(['Tanh', 'Neg'])}({x})", shape)

    def project(self, x, shape, _):
        columns = self.pick([*SIZES, shape[-1]])
        weights = self.constant(self.draw(shape[-1], columns) / np.float32(shape[-1] ** 0.5))
        self.emit(f"MatMul({x}, {weights})", [*shape[:-1], columns])

    def multiply(self, x, shape, _):
        if max(shape[-2:]) < 100:
            turned = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            other = self.pick([name for name, sizes in self.values if sizes == shape])
            self.emit(f"Transpose<perm={turned}>({other})", [shape[axis] for axis in turned])
            self.emit(f"MatMul({x}, {self.values[-1][0]})", [*shape[:-1], shape[-2]])
            self.activate(*self.values[-1], 0)

    def softmax(self, x, shape, _):
        self.emit(f"Softmax({x})", shape)

    def model(self):
        made = [name for name, _ in self.values[2:]]
        outputs = {*made[-3:], *self.choice.sample(made, 3)}
        return model_of("  ".join(self.lines), self.feed, " ".join(sorted(outputs)), **self.weights)


def check(model, feed, tolerance=2e-5):
    session = skewline.InferenceSession(model, backend="native", threads=2)
    wanted = oracle(model).run(None, feed)
    # The second request meets what the first has left in the arena.
    for _ in range(2):
        assert_same(session.run(None, feed), wanted, tolerance)


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_movements_give_the_oracles_results(first):
    for seed in range(first, first + 100):
        graph = RandomGraph(seed)
        check(graph.model(), graph.feed, 2e-3)


@pytest.mark.parametrize(
    "thirds",
    [
        "a, b, c = Split<axis=2, num_outputs=3>(p)"
        + "".join(
            f"  {x}2 = Reshape({x}, heads)  {y} = Transpose<perm=[0,2,1,3]>({x}2)"
            for x, y in ("aq", "bk", "cv")
        ),
        "r = Reshape(p, packed)  t = Transpose<perm=[2,0,3,1,4]>(r)  q = Gather(t, i0)  k = Gather(t, i1)  v = Gather(t, i2)",
    ],
)
def test_attention_reads_one_product_for_queries_keys_and_values_in_place(thirds, draw, tmp_path):
    body = f"""p = MatMul(x, w)  {thirds}  kt = Transpose<perm=[0,1,3,2]>(k)
               s = MatMul(q, kt)  e = Softmax(s)  y = MatMul(e, v)"""
    feed = {"x": draw(2, 19, 24)}
    lists = {"heads": [2, 19, 4, 8], "packed": [2, 19, 3, 4, 8], "i0": 0, "i1": 1, "i2": 2}
    model = model_of(body, feed, w=draw(24, 96) / 5, **lists)
    check(model, feed)
    assert [name.split("+")[-1] for name in kernels_of(model, feed, tmp_path)] == ["MatMul", "MatMul"]


CONVOLUTIONS = {
    "pointwise": "c = Conv(m, point, b)",
    "winograd": "c = Conv<pads=[1,1,1,1]>(h, square, b)",
    "direct or unfolded": "c = Conv<pads=[1,0,1,1]>(h, flat, b)",
    "block": "d = Conv<group=WIDTH, pads=[1,1,1,1]>(h, each)  c = Conv(d, point, b)",
    "depthwise": "c = Conv<group=WIDTH, pads=[1,1,1,1]>(h, each)",
}


@pytest.mark.parametrize(("n", "ending"), [(16, "e = Relu(c)"), (128, "s = Add(c, h)  e = Tanh(s)")])
@pytest.mark.parametrize("convolution", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_convolutions_write_and_read_the_pieces_of_a_concat(convolution, n, ending, draw, vector_target):
    body = f"""m = Conv(x, point)  h = Conv(m, point, b)  {convolution}  {ending}  j = Concat<axis=1>(h, e)
               f = Conv<strides=[2,1]>(j, narrow)  g = Conv(j, narrow)  k = Concat<axis=1>(h, e, g, m)  y = Conv(k, last)"""
    weights = {"point": draw(n, n, 1, 1) / n**0.5, "square": draw(n, n, 3, 3) / n, "b": draw(n)}
    weights |= {"flat": draw(n, n, 3, 2) / n, "each": draw(n, 1, 3, 3), "narrow": draw(5, 2 * n, 1, 1)}
    for shape in [(2, n, 5, 7), (1, n, 1500 // n, 101)]:
        feed = {"x": draw(*shape)}
        last = draw(3, 3 * n + 5, 1, 1)
        check(model_of(body.replace("WIDTH", str(n)), feed, "y f", last=last, **weights), feed)


def test_views_of_an_input_that_is_not_aligned(draw):
    x = np.frombuffer(b"\0" + draw(4, 40).tobytes(), np.float32, offset=1).reshape(4, 40)
    body = "a, b = Split<axis=1, num_outputs=2>(x)  y = Mul(a, b)  z = Transpose(b)"
    check(model_of(body, {"x": x}, "y z"), {"x": x})


LAYERS = range(32)


def listed(prefix):
    return ", ".join(f"{prefix}{at}" for at in LAYERS)


def each(line):
    return "  ".join(line.format(at, at + 1) for at in LAYERS)


# Each of these has a megabyte in every layer, or would with a careless layout.
DEEP_MODELS = {
    "a token of every layer": each(
        "p{0} = MatMul(h{0}, w{0})  h{1} = Tanh(p{0})  c{0} = Gather<axis=1>(h{1}, first)"
    )
    + f"  y = Concat<axis=1>({listed('c')})",
    "a prefix for every layer": "t = ReduceMean(h0, rows)  "
    + each("e{0} = MatMul(t, w{0})")
    + "  "
    + each("j{0} = Concat<axis=1>(e{0}, h{0})  h{1} = MatMul(j{0}, w{0})")
    + "  y = Tanh(h32)",
    "a Concat that does not run": each("h{1} = MatMul(h{0}, w{0})  p{0} = MatMul(h{1}, narrow)")
    + f"""  y = If(never) <then_branch = a () => (u) {{ u = Concat<axis=2>({listed("p")}) }},
                         else_branch = b () => (v) {{ v = Concat<axis=1>({listed("p")}) }}>""",
}


@pytest.mark.parametrize("body", DEEP_MODELS.values(), ids=DEEP_MODELS)
def test_views_and_pieces_keep_little_memory_alive(body, draw):
    feed = {"h0": draw(1, 4096, 64), "never": np.array(False)}
    weights = {f"w{at}": draw(64, 64) / 8 for at in LAYERS}
    model = model_of(body, feed, first=0, rows=[1], narrow=draw(64, 16), **weights)
    session = skewline.InferenceSession(model, backend="native", threads=1, max_memory="28MiB")
    assert_same(session.run(None, feed), oracle(model).run(None, feed), 1e-4)
