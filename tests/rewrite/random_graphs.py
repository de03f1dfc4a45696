"""Seeded random valid graphs, rich in what rules look for. `python random_graphs.py FIRST COUNT` checks many."""

import copy
import math
import random
import sys
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import skewline
from helpers import assert_same, command, oracle

RULES = [line.split()[0] for line in command("optimize", "--list-rules").stdout.splitlines()[1:]]
SIZES = {"N": 2, "M": 3}


@dataclass
class Value:
    """A float32 tensor, with its shape in the first feed, and which of its axes have no fixed size."""

    name: str
    shape: list
    loose: list

    @property
    def rank(self):
        return len(self.shape)


class Generator:
    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.opset = self.random.choice([11, 13, 17, 18, 21, 23])
        self.nodes, self.weights, self.count = [], [], 0
        # ONNX Runtime shifts windows that are shorter than their stride.
        self.trusts_oracle = True

    def constant(self, value, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), f"k{len(self.weights)}"))
        return self.weights[-1].name

    def ints(self, value):
        return self.constant(value, np.int64)

    def weight(self, *shape):
        return self.constant(self.numbers.uniform(0.3, 1, shape) * self.numbers.choice([-1, 1], shape))

    def op(self, kind, *inputs, outputs=1, **attributes):
        names = [f"t{self.count + i}" for i in range(outputs)]
        self.count += outputs
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def with_axes(self, kind, x, axes, since, **attributes):
        return (
            self.op(kind, x, self.ints(axes), **attributes)
            if self.opset >= since
            else self.op(kind, x, axes=axes, **attributes)
        )

    def axis(self, x):
        """An axis, and one of its two spellings."""
        axis = self.random.randrange(x.rank)
        return axis, axis - self.random.choice([0, x.rank])

    def size(self, x, axis):
        return self.with_axes(
            "Unsqueeze", self.op("Gather", self.op("Shape", x.name), self.ints(axis)), [0], 13
        )

    def same(self, x, name):
        return Value(name, x.shape, x.loose)

    def changed(self, x, name, axes, sizes, loose):
        return Value(
            name,
            x.shape[: axes[0]] + sizes + x.shape[axes[1] :],
            x.loose[: axes[0]] + loose + x.loose[axes[1] :],
        )

    def add_unary(self, x, _):
        return self.same(
            x,
            self.op(
                self.random.choice(["Neg", "Neg", "Relu", "Tanh", "Abs", "Identity", "Dropout", "Sigmoid"]),
                x.name,
            ),
        )

    def add_binary(self, x, others):
        twins = [
            o.name
            for o in others
            if (o.shape, o.loose) == (x.shape, x.loose) and (o is x or not any(x.loose))
        ]
        shape = [
            1 if loose or self.random.random() < 0.5 else size
            for size, loose in zip(x.shape, x.loose, strict=True)
        ]
        kind = self.random.choice(["Add", "Sub", "Mul", "Div", "Max"])
        other = self.random.choice(
            [
                self.constant(self.random.choice([1, 2, 1 if kind == "Div" else 0])),
                self.weight(*shape[self.random.randrange(x.rank) :]),
            ]
        )
        if kind == "Div":
            return self.same(x, self.op(kind, x.name, other))
        return self.same(
            x, self.op(kind, *self.random.sample([x.name, self.random.choice([other, *twins[-1:]])], 2))
        )

    def add_transpose(self, x, _):
        order = self.random.sample(range(x.rank), x.rank)
        return Value(
            self.op("Transpose", x.name, perm=order), [x.shape[i] for i in order], [x.loose[i] for i in order]
        )

    def add_reshape(self, x, _):
        """Joins two axes, with a target that is computed, in part inferred, or in part copied."""
        if x.rank < 2:
            return None
        at = self.random.randrange(x.rank - 1)
        joined = self.random.choice([self.ints([-1]), self.op("Mul", self.size(x, at), self.size(x, at + 1))])
        before = [self.random.choice([self.ints([0]), self.size(x, i)]) for i in range(at)]
        target = self.op("Concat", *before, joined, *(self.size(x, i) for i in range(at + 2, x.rank)), axis=0)
        flat = self.changed(
            x,
            self.op("Reshape", x.name, target),
            (at, at + 2),
            [x.shape[at] * x.shape[at + 1]],
            [any(x.loose[at : at + 2])],
        )
        return (
            flat
            if self.random.random() < 0.7
            else self.same(x, self.op("Reshape", flat.name, self.op("Shape", x.name)))
        )

    def add_view(self, x, _):
        axis, spelled = self.axis(x)
        if x.rank > 1 and x.shape[axis] == 1 and not x.loose[axis]:
            return self.changed(x, self.with_axes("Squeeze", x.name, [spelled], 13), (axis, axis + 1), [], [])
        if x.rank < 4 and self.random.random() < 0.6:
            return self.changed(
                x, self.with_axes("Unsqueeze", x.name, [axis], 13), (axis, axis), [1], [False]
            )
        shape = [math.prod(x.shape[:axis]), math.prod(x.shape[axis:])]
        return Value(
            self.op("Flatten", x.name, axis=spelled), shape, [any(x.loose[:axis]), any(x.loose[axis:])]
        )

    def add_slice(self, x, _):
        axis, spelled = self.axis(x)
        start, end, step = self.random.choice(
            [(0, 2**63 - 1, 1), (0, 2, 1), (1, 99, 1), (-2, 99, 1), (0, -1, 1), (0, 99, 2), (-1, -99, -1)]
        )
        if not (length := len(range(x.shape[axis])[start:end:step])):
            return None
        return self.changed(
            x,
            self.op("Slice", x.name, *(self.ints([n]) for n in (start, end, spelled, step))),
            (axis, axis + 1),
            [length],
            [x.loose[axis]],
        )

    def add_halves(self, x, _):
        axis, spelled = self.axis(x)
        if x.loose[axis] or x.shape[axis] % 2:
            joined = self.op("Concat", x.name, self.op("Neg", x.name), axis=spelled)
            return self.changed(x, joined, (axis, axis + 1), [2 * x.shape[axis]], [x.loose[axis]])
        half = x.shape[axis] // 2
        if self.random.random() < 0.5:
            parts = self.op(
                "Split", x.name, outputs=2, axis=spelled, **({"num_outputs": 2} if self.opset >= 18 else {})
            )
        else:
            parts = [
                self.op("Slice", x.name, self.ints([at]), self.ints([at + half]), self.ints([spelled]))
                for at in (0, half)
            ]
        return self.same(x, self.op("Concat", *self.random.sample(parts, 2), axis=axis))

    def add_reduction(self, x, _):
        axis, spelled = self.axis(x)
        kind, keeps = (
            self.random.choice(["ReduceSum", "ReduceMean", "ReduceMax"]),
            x.rank == 1 or self.random.random() < 0.5,
        )
        name = self.with_axes(kind, x.name, [spelled], 13 if kind == "ReduceSum" else 18, keepdims=int(keeps))
        return self.changed(x, name, (axis, axis + 1), [1] * keeps, [False] * keeps)

    def add_casts(self, x, _):
        """Through whole numbers that no rounding error can change."""
        name = self.op("Cast", self.op("Shape", x.name), to=self.random.choice([1, 6, 9, 11]))
        number = self.op("Gather", self.op("Cast", name, to=1), self.ints(self.axis(x)[1]))
        return self.same(
            x,
            self.op(
                "Add", self.op("Cast", self.op("Cast", x.name, to=self.random.choice([1, 11])), to=1), number
            ),
        )

    def add_expand(self, x, _):
        target = self.op("Concat", *[self.ints([2])] * (x.rank < 4), self.op("Shape", x.name), axis=0)
        return self.changed(
            x, self.op("Expand", x.name, target), (0, 0), [2] * (x.rank < 4), [False] * (x.rank < 4)
        )

    def add_linear(self, x, _):
        if x.loose[-1]:
            return None
        depth, width, turned = x.shape[-1], self.random.randint(1, 4), self.random.randint(0, 1)
        if self.random.random() < 0.5:
            name = self.op("Add", self.op("MatMul", x.name, self.weight(depth, width)), self.weight(width))
        else:
            rows = x.name if x.rank == 2 else self.op("Reshape", x.name, self.ints([-1, depth]))
            name = self.op(
                "Gemm",
                rows,
                self.weight(*(depth, width)[:: 1 - 2 * turned]),
                self.weight(width),
                transB=turned,
                beta=self.random.choice([1.0, 1.0, -2.0]),
            )
            name = self.op(
                "Reshape",
                name,
                self.op("Concat", *(self.size(x, i) for i in range(x.rank - 1)), self.ints([width]), axis=0),
            )
        return self.changed(x, name, (x.rank - 1, x.rank), [width], [False])

    def add_convolution(self, x, _):
        if x.rank < 3 or x.loose[1]:
            return None
        spatial, channels = x.rank - 2, x.shape[1]
        name = self.op(
            "Pad",
            x.name,
            self.ints([0, 0, *[1] * spatial] + [0] * x.rank),
            self.constant(self.random.choice([0, 0, 1])),
        )
        kind = self.random.choice(["Conv", "Conv", "AveragePool", "MaxPool"])
        inputs = [self.weight(channels, channels, *[2] * spatial), self.weight(channels)][
            : self.random.randint(1, 2) * (kind == "Conv")
        ]
        name = self.op(kind, name, *inputs, kernel_shape=[2] * spatial)
        if self.random.random() < 0.5:
            name = self.op(
                "BatchNormalization",
                name,
                *(self.weight(channels) for _ in range(3)),
                self.constant(self.numbers.uniform(0.5, 2, channels)),
            )
        return self.same(x, name)

    def add_gelu(self, x, _):
        curve = self.op(
            "Add",
            self.op("Erf", self.op("Div", x.name, self.constant(self.random.choice([2**0.5, 2**0.5, 1.5])))),
            self.constant(1),
        )
        a, b, c = self.random.sample([x.name, curve, self.constant(0.5)], 3)
        return self.same(x, self.op("Mul", self.op("Mul", a, b), c))

    def add_norm(self, x, _):
        axes = [self.random.choice([-1, -1, self.axis(x)[1]])]
        centred = self.random.choice(
            [x.name, self.op("Sub", x.name, self.with_axes("ReduceMean", x.name, axes, 18))]
        )
        variance = self.with_axes(
            "ReduceMean", self.op("Pow", centred, self.constant(self.random.choice([2, 2, 4]))), axes, 18
        )
        name = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, self.constant(0.5))))
        return self.same(
            x,
            name
            if x.loose[-1]
            else self.op("Add", self.op("Mul", name, self.weight(x.shape[-1])), self.weight(x.shape[-1])),
        )

    def add_attention(self, x, _):
        if x.rank != 4:
            return None
        bounded = self.op("Tanh", x.name)
        scores = self.op(
            "Mul", self.op("MatMul", bounded, self.op("Transpose", bounded, perm=[0, 1, 3, 2])), self.weight()
        )
        return self.same(
            x, self.op("MatMul", self.op("Softmax", scores, axis=self.random.choice([3, 3, 2])), x.name)
        )

    def add_pool(self, x, _):
        """A window of one place or two, whose last may hang over the end."""
        if x.rank < 3:
            return None
        kernel, stride = self.random.choice([(1, 2), (2, 2), (2, 3)])
        spatial, padding = x.rank - 2, self.random.choice(["SAME_UPPER", "SAME_LOWER"])
        kind = self.random.choice(["MaxPool", "AveragePool"])
        counting = {"count_include_pad": self.random.randint(0, 1)} if kind == "AveragePool" else {}
        name = self.op(
            kind,
            x.name,
            kernel_shape=[kernel] * spatial,
            strides=[stride] * spatial,
            auto_pad=padding,
            **counting,
        )
        self.trusts_oracle &= kernel == stride
        return self.changed(x, name, (2, x.rank), [-(-size // stride) for size in x.shape[2:]], x.loose[2:])

    def add_resize(self, x, _):
        if x.rank != 4:
            return None
        scale = self.random.choice([2, 3])
        mode = self.random.choice(["nearest", "linear", "cubic"])
        name = self.op("Resize", x.name, self.constant([]), self.constant([1, 1, scale, scale]), mode=mode)
        return self.changed(x, name, (2, 4), [size * scale for size in x.shape[2:]], x.loose[2:])

    def add_einsum(self, x, _):
        axis = self.axis(x)[0]
        if self.opset < 12 or x.loose[axis]:
            return None
        labels, width = "abcd"[: x.rank], self.random.randint(1, 3)
        equation = f"{labels},z{labels[axis]}->{labels.replace(labels[axis], 'z')}"
        name = self.op("Einsum", x.name, self.weight(width, x.shape[axis]), equation=equation)
        return self.changed(x, name, (axis, axis + 1), [width], [False])

    def add_branch(self, x, others):
        branches = {}
        for side in ("then_branch", "else_branch"):
            outer, self.nodes = self.nodes, []
            result = self.op("Neg", self.add_binary(self.add_unary(x, others), []).name)
            branches[side] = helper.make_graph(
                self.nodes, side, [], [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
            )
            self.nodes = outer
        return self.same(
            x,
            self.op(
                "If",
                self.random.choice(["pick", self.constant(self.random.random() < 0.5, bool)]),
                **branches,
            ),
        )

    def model(self):
        dims = [self.random.choice(["N", "M", 1, 2, 3, 4]) for _ in range(self.random.randint(1, 4))]
        values = [Value("x", [SIZES.get(d, d) for d in dims], [d in SIZES for d in dims])]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("add_")] + [
            self.add_transpose,
            self.add_view,
            self.add_binary,
        ] * 2
        for _ in range(self.random.randint(2, 10)):
            source = values[-1] if self.random.random() < 0.8 else self.random.choice(values)
            if (made := self.random.choice(moves)(source, values)) and math.prod(made.shape) < 600:
                values.append(made)
        outputs = {value.name: value for value in [values[-1], self.random.choice(values)]}
        inputs = [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, dims),
            helper.make_tensor_value_info("pick", TensorProto.BOOL, []),
        ]
        results = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * value.rank)
            for name, value in outputs.items()
        ]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.weights)
        return helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)]
        ), dims

    def feeds(self, dims):
        return [
            {
                "x": self.numbers.standard_normal(
                    [SIZES[d] + extra if d in SIZES else d for d in dims], np.float32
                ),
                "pick": np.array(extra == 0),
            }
            for extra in (0, 3)
        ]


def assert_close(got, want):
    """Terms of about 1 can cancel, so the tolerance has a floor."""
    assert_same([np.append(x, np.float32(1)) for x in got], [np.append(x, np.float32(1)) for x in want], 1e-4)
    assert [x.shape for x in got] == [x.shape for x in want]


def with_fallback_neighbour(model):
    """All outputs pass through nodes without a kernel, which change them only by rounding."""
    wider = copy.deepcopy(model)
    for index, output in enumerate(wider.graph.output):
        wider.graph.node.append(helper.make_node("Asinh", [output.name], [f"there{index}"]))
        wider.graph.node.append(helper.make_node("Sinh", [f"there{index}"], [f"back{index}"]))
        output.name = f"back{index}"
    return wider


def sessions_of(model):
    """On our kernels alone where they suffice, beside a fallback, and with all nodes in ONNX Runtime."""
    has_branch = any(node.op_type == "If" for node in model.graph.node)
    return [
        skewline.InferenceSession(model, threads=1, backend="auto" if has_branch else "native"),
        skewline.InferenceSession(with_fallback_neighbour(model), threads=1),
        skewline.InferenceSession(model, threads=1, backend="ort"),
    ]


def check(seed, runs_too=False):
    """The rule sets take turns: the exact rules, all rules, and a random half of them."""
    generator = Generator(seed)
    model, dims = generator.model()
    options = [{}, {"fast_math": True}, {"skip": generator.random.sample(RULES, len(RULES) // 2)}][seed % 3]
    result = skewline.optimize(model, **options)
    original, rewritten = (
        oracle(form) if generator.trusts_oracle else skewline.InferenceSession(form, threads=1)
        for form in (model, result)
    )
    sessions = sessions_of(model) if runs_too else []
    for feed in generator.feeds(dims):
        results = [session.run(None, feed) for session in sessions]
        for got in results[1:]:
            assert_close(got, results[0])
        want = original.run(None, feed)
        try:
            assert_close(rewritten.run(None, feed), want)
        except AssertionError:  # ONNX Runtime's LayerNormalization loses digits on data far from 0
            assert_close(ReferenceEvaluator(result).run(None, feed), want)
        if results:
            assert_close(results[0], want)
    assert skewline.optimize(result, **options) == result, "a second run changes the model"


if __name__ == "__main__":
    first, count, failures = int(sys.argv[1]), int(sys.argv[2]), 0
    for seed in range(first, first + count):
        try:
            check(seed, runs_too=seed % 10 == 0)
        except Exception as error:
            failures += 1
            print(f"seed {seed}: {' '.join(str(error).split())[:200]}", flush=True)
    print(f"{count - failures} passed, {failures} failed")
    sys.exit(failures > 0)
