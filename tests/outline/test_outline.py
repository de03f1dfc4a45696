"""`outline` and `inline`, against unoptimized ONNX Runtime."""

import random

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, model_of, oracle, parse
from seeded_encoder import INPUTS, Config, build

TOKENS = dict.fromkeys(INPUTS, np.array([[1, 0, 1, 1, 0]]))


def encoder(layers):
    return skewline.optimize(build(Config(layers, width=32, heads=2, hidden=48, vocabulary=9, positions=8)))


def stack(layer, count, first="", last="y = Neg(x$)", outputs="y", weights=("w", "b")):
    """`layer` reads x@ and makes x#. Each weight's name gets the layer's number too."""
    draw = Draw()
    layers = [layer.replace("@", str(i)).replace("#", str(i + 1)) for i in range(count)]
    values = {f"{name}{i}": draw(4, 4) / 2 for name in weights for i in range(count)}
    feed = {"x0": draw(4, 4)}
    model = model_of("\n".join([first, *layers, last.replace("$", str(count))]), feed, outputs, **values)
    return model, feed


def calls(model):
    return [node for node in model.graph.node if node.domain == "skewline"]


def types(nodes):
    return [node.op_type for node in nodes if node.op_type != "Constant"]


def outline_and_check(model, feed, **options):
    outlined = skewline.outline(model, **options)
    restored = skewline.inline(outlined)
    expected = oracle(model).run(None, feed)
    for result in (outlined, restored):
        assert_same(oracle(result).run(None, feed), expected, tolerance=0)
    assert sorted(types(restored.graph.node)) == sorted(types(model.graph.node))
    assert not restored.functions
    assert [entry.domain for entry in restored.opset_import] == [""]
    return outlined


@pytest.mark.parametrize("layers", [2, 3, 7, 12])
@pytest.mark.parametrize("cost", ["value", "traffic"])
def test_each_layer_of_an_encoder_is_one_call(layers, cost):
    outlined = outline_and_check(encoder(layers), TOKENS, cost=cost)
    onnx.checker.check_model(outlined, full_check=True)
    assert types(calls(outlined)).count(outlined.graph.node[-1].op_type) == layers
    assert "MatMul" not in types(outlined.graph.node)
    assert_same(skewline.InferenceSession(outlined).run(None, TOKENS), oracle(outlined).run(None, TOKENS))


def test_the_order_of_the_file_does_not_matter():
    model = encoder(3)
    expected = skewline.outline(model)
    for seed in range(5):
        nodes = random.Random(seed).sample(list(model.graph.node), len(model.graph.node))
        model.graph.ClearField("node")
        model.graph.node.extend(nodes)
        outlined = skewline.outline(model)
        assert list(outlined.functions) == list(expected.functions)
        assert list(outlined.graph.node) == list(expected.graph.node)


def test_a_mask_that_is_made_inside_the_first_layer_moves_before_it():
    layer = "p@ = MatMul(x@, w@)  q@ = Add(p@, mask)  r@ = Tanh(q@)  x# = MatMul(r@, b@)"
    model, feed = stack(layer, 3, first="m = Abs(x0)  mask = Sqrt(m)")
    model.graph.node.insert(0, model.graph.node.pop(2))
    assert types(outline_and_check(model, feed).graph.node)[:2] == ["Abs", "Sqrt"]
    assert len(skewline.outline(model).graph.node) == 6


def test_a_side_output_of_each_layer_is_part_of_its_function():
    layer = "p@ = MatMul(x@, w@)  cache@ = Transpose(p@)  q@ = Tanh(p@)  x# = Add(q@, b@)"
    outlined = outline_and_check(*stack(layer, 3, outputs="cache0 cache1 y cache2"))
    assert len(outlined.graph.node) == 4


def test_a_layer_whose_inner_result_is_also_read_outside_still_matches():
    layer = "p@ = MatMul(x@, w@)  q@ = Tanh(p@)  x# = Add(q@, b@)"
    outlined = outline_and_check(*stack(layer, 3, last="y = Sub(x$, p0)", outputs="y q2"))
    assert [len(node.output) for node in calls(outlined)] == [3, 3, 3]


def test_equal_constants_move_into_the_body_and_others_are_arguments():
    layer = """same@ = Constant<value_float = 0.5>()  own@ = Constant<value_float = @.0>()
               p@ = Mul(x@, same@)  q@ = Add(p@, own@)  x# = MatMul(q@, w@)"""
    outlined = outline_and_check(*stack(layer, 3))
    assert [list(node.input) for node in calls(outlined)] == [[f"x{i}", f"own{i}", f"w{i}"] for i in range(3)]
    assert [node.op_type for node in outlined.functions[0].node].count("Constant") == 1


def test_one_constant_of_the_first_layer_may_be_two_in_the_next():
    model, feed = stack("p@ = MatMul(x@, w@)  q@ = Tanh(p@)  x# = Add(q@, b@)", 3)
    model.graph.node[2].input[1] = "w0"
    assert len(calls(outline_and_check(model, feed))) == 3


@pytest.mark.parametrize(
    "odd_one",
    ["Sub(q1, p1)", "Sub(p1, p1)", "Sub(p1, x1)", "Add(p1, q1)"],
)
def test_a_layer_that_is_wired_otherwise_keeps_its_meaning(odd_one):
    model, feed = stack("p@ = MatMul(x@, w@)  q@ = LeakyRelu(p@)  r@ = Sub(p@, q@)  x# = Add(r@, b@)", 4)
    model.graph.node[6].CopyFrom(onnx.parser.parse_node(f"r1 = {odd_one}"))
    model.graph.node[9].attribute.append(onnx.helper.make_attribute("alpha", 0.3))
    outline_and_check(model, feed)


def test_layers_with_branches_pass_what_the_branches_capture():
    layer = """p@ = MatMul(x@, w@)  s@ = ReduceSum<keepdims = 0>(p@)  c@ = Greater(s@, zero)
        x# = If(c@) <then_branch = t () => (float[4, 4] u@) { u@ = Add(p@, b@) },
                     else_branch = e () => (float[4, 4] v@) { v@ = Sub(x@, p@) }>"""
    outlined = outline_and_check(*stack(layer, 4, first="zero = Constant<value_float = 0.0>()"))
    assert len(calls(outlined)) == 4
    assert "If" not in types(outlined.graph.node)


def test_two_branches_share_a_function():
    def branch(n):
        return f"{n} () => (float[4, 4] {n}3) {{ {n}1 = MatMul(x, w{n})  {n}2 = Tanh({n}1)  {n}3 = MatMul({n}2, x) }}"

    draw = Draw()
    feed = {"x": draw(4, 4), "c": np.array(False)}
    body = f"y = If(c) <then_branch = {branch('a')}, else_branch = {branch('b')}>"
    outlined = outline_and_check(model_of(body, feed, wa=draw(4, 4), wb=draw(4, 4)), feed)
    assert [types(attribute.g.node) for attribute in outlined.graph.node[0].attribute] == [
        [outlined.functions[0].name]
    ] * 2


def test_functions_are_named_after_the_module_path_and_inlining_restores_the_names():
    model, feed = stack("p@ = MatMul(x@, w@)  q@ = Tanh(p@)  x# = Add(q@, b@)", 3)
    for index, node in enumerate(model.graph.node[:9]):
        node.name = f"/model/encoder/layer.{index // 3}/dense{index % 3}/{node.op_type}"
    outlined = outline_and_check(model, feed)
    assert [function.name for function in outlined.functions] == ["encoder.layer"]
    assert [node.name for node in skewline.inline(outlined).graph.node] == [
        node.name for node in model.graph.node
    ]


def test_a_high_threshold_leaves_the_model_flat():
    model, feed = stack("p@ = MatMul(x@, w@)  q@ = Tanh(p@)  x# = Add(q@, b@)", 3)
    assert not outline_and_check(model, feed, threshold=3001).functions
    assert outline_and_check(model, feed, threshold=3000).functions


@pytest.mark.parametrize("seed", range(40))
def test_random_stacks_keep_their_results(seed):
    chance, draw = random.Random(seed), Draw(seed)
    kinds = ["Add", "Sub", "Max", "MatMul"]
    blocks = [
        [
            (chance.choice(kinds), chance.randint(1, 2), chance.randint(0, 5))
            for _ in range(chance.randint(1, 4))
        ]
        for _ in range(2)
    ]
    names, lines, weights = ["x"], [], {}
    for _ in range(12):
        for kind, near, far in chance.choice(blocks):
            back = far if chance.random() > 0.05 else chance.randint(1, 20)
            other = names[max(-back, -len(names))] if back else f"w{len(names)}"
            weights |= {} if back else {other: draw(3, 3)}
            lines.append(f"t{len(names)} = {kind}({names[max(-near, -len(names))]}, {other})")
            lines.append(f"v{len(names)} = Sin(t{len(names)})")
            names.append(f"v{len(names)}")
    feed = {"x": draw(3, 3)}
    model = model_of("\n".join(lines), feed, " ".join({*chance.sample(names[1:], 2), names[-1]}), **weights)
    outlined = outline_and_check(model, feed, threshold=0, cost=chance.choice(["value", "traffic"]))
    assert sum(len(types(graph.node)) for graph in [outlined.graph, *outlined.functions]) <= len(lines)
    assert_same(skewline.InferenceSession(outlined).run(None, feed), oracle(model).run(None, feed), 1e-3)


def test_inline_forwards_attributes_through_nested_calls():
    model = parse(
        """g (float[3] x) => (float[3] y) { a = my.outer<slope = 0.25>(x)  y = my.outer(a) }
        <domain: "my", opset_import: ["my": 1]> outer <slope: float = 2.0> (x) => (y) { y = my.inner<k: float = @slope>(x) }
        <domain: "my", opset_import: ["": 21]> inner <k> (x) => (y) { y = LeakyRelu<alpha: float = @k>(x) }""",
        imports=', "my": 1',
    )
    assert [(node.op_type, node.attribute[0].f) for node in skewline.inline(model).graph.node] == [
        ("LeakyRelu", 0.25),
        ("LeakyRelu", 2),
    ]


def test_the_commands_print_each_function_and_may_run_twice(tmp_path):
    model, feed = stack("p@ = MatMul(x@, w@)  q@ = Tanh(p@)  x# = Add(q@, b@)", 5)
    path = tmp_path / "m.onnx"
    onnx.save(model, path)
    for _ in range(2):
        assert command("outline", path, path).stdout.split()[3:6] == ["MatMul_Tanh_Add", "3", "5"]
    assert "16 nodes" in command("inline", path, path).stdout
    assert_same(oracle(path).run(None, feed), oracle(model).run(None, feed))
    assert "value or traffic" in command("outline", path, path, "--cost", "io", status=2).stderr
