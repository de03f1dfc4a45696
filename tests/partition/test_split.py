"""`split`, with its parts chained in unoptimized ONNX Runtime."""

import configparser
import itertools
import json
import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse
from seeded_encoder import INPUTS, Config, build

PROFILES = Path(__file__).parents[2] / "examples" / "profiles"
draw = Draw()
X = {"x": draw(2, 4)}


def graph(body, outputs="y", opset=21, inputs="float[n, 4] x", **weights):
    declared = ", ".join(name if " " in name else f"float[n, 4] {name}" for name in outputs.split(";"))
    return parse(f"g ({inputs}) => ({declared}) {{ {body} }}", opset, **weights)


def rules(folder, text, backends="npu,cpu", comply="opcode"):
    path = folder / "rules.part"
    head = f"[partition]\nbackends={backends}\ndefault={backends.split(',')[0]}\ncomply={comply}\n"
    path.write_text(f"{head}\n[{comply.upper()}]\n{text}\n")
    return path


def profile(folder, **content):
    path = folder / "device.json"
    path.write_text(json.dumps(content))
    return path


def split_and_check(model, feed, folder, tolerance=0, **options):
    """Returns the report, with each part's model under "model"."""
    report = skewline.split(model, folder, **options)
    connections = json.loads((folder / "model.conn.json").read_text())
    values = dict(feed)
    for part, entry in zip(report["parts"], connections["parts"], strict=True):
        part["model"] = onnx.load(folder / entry["file"])
        onnx.checker.check_model(part["model"], full_check=True)
        results = oracle(part["model"]).run(
            entry["outputs"], {name: values[name] for name in entry["inputs"]}
        )
        values.update(zip(entry["outputs"], results, strict=True))
    expected = oracle(model).run(None, feed)
    assert_same([values[name] for name in connections["source"]["outputs"]], expected, tolerance)
    assert_same(skewline.InferenceSession(folder / "model.conn.json").run(None, feed), expected, 1e-4)
    return report


def contents(report):
    return [
        (part["backend"], " ".join(node.op_type for node in part["model"].graph.node))
        for part in report["parts"]
    ]


def layers(count, width=4):
    body = " ".join(f"p{i} = MatMul(x{i or ''}, w{i})  x{i + 1} = Tanh(p{i})" for i in range(count))
    weights = {f"w{i}": draw(width, width) for i in range(count)}
    return graph(body, f"float[n, {width}] x{count}", inputs=f"float[n, {width}] x", **weights)


def test_siblings_and_joins_merge(tmp_path):
    forked = graph("a = Abs(x)  b = Sqrt(a)  c = Abs(b)  d = Abs(a)  e = Abs(d)  y = Add(c, e)")
    assert len(split_and_check(forked, X, tmp_path, part_file=rules(tmp_path, "SQRT=cpu"))["parts"]) == 3
    joined = graph("a = Add(x, x)  b = Add(a, x)  y = Sub(b, x)")
    report = split_and_check(joined, X, tmp_path, part_file=rules(tmp_path, "ADD=cpu"))
    assert contents(report) == [("cpu", "Add Add"), ("npu", "Sub")]
    assert report["moved"][0] == {"node": "a", "op": "Add", "backend": "cpu", "reason": "the rule ADD=cpu"}


@pytest.mark.parametrize(
    "spelling",
    [
        "\ufeff[partition]\r\nbackends=npu,cpu\r\ndefault=npu\r\ncomply=opcode\r\n\r\n[OPCODE]\r\nLEAKY_RELU=cpu\r\n",
        "[ opcode ]\n  leakyrelu = CPU \n; note\n# note\n[Partition]\nComply = OpCode\nBackends = npu , cpu,\nDefault=NPU",
        "[partition]\rbackends=npu,cpu\rdefault=cpu\rcomply=opcode\r[OPCODE]\r_=npu\rLeakyRelu=cpu\rLeakyRelu=cpu",
        "[partition]\nbackends=npu,cpu\ndefault=npu\ncomply=opname\n[OPNAME]\nb=cpu",
        "[partition]\nbackends=npu,cpu\ndefault=npu\ncomply=opname\n[OP]\n/head/*=cpu",
        "[partition]\nbackends=npu,cpu\ndefault=npu\ncomply=opname\n[OPNAME]\n/head/act\\;1=cpu",
    ],
)
def test_every_spelling_of_a_part_file_gives_the_same_parts(tmp_path, spelling):
    model = graph("a = Neg(x)  b = LeakyRelu(a)  y = Abs(b)")
    model.graph.node[1].name = "/head/act;1"
    (tmp_path / "p").write_bytes(spelling.encode())
    report = split_and_check(model, X, tmp_path, part_file=tmp_path / "p")
    assert contents(report) == [("npu", "Neg"), ("cpu", "LeakyRelu"), ("npu", "Abs")]
    assert report["warnings"] == []
    assert report["parts"][1]["model"].graph.node[0].name == "/head/act;1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"backends=a", "line 1: 'backends=a' comes before any"),
        (b"[partition]\r\n\r\nbackends", "line 3: 'backends' is not of the form"),
        (b"[partition", "does not end with"),
        (b"", "no [partition] section"),
        (b"[partition]\nbackends=a\ndefault=a", "does not give 'comply'"),
        (b"[partition]\nbackends=a\ndefault=a\ncomply=ops", "opcode or opname"),
        (b"[partition]\nbackends=a\ndefault=b\ncomply=opcode", "the default: 'b' is not among"),
        (b"[partition]\nbackends=a\ndefault=a\ncomply=opcode\n[OPNAME]\nx=b", "line 6: 'b' is not among"),
        (b"[partition]\nbackends=../a\ndefault=a\ncomply=opcode", "cannot name a backend"),
        ("[partition]".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_part_file_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "bad.part").write_bytes(content)
    with pytest.raises(skewline.Error, match=r"bad\.part") as caught:
        skewline.split(layers(1), tmp_path / "out", part_file=tmp_path / "bad.part")
    assert message in str(caught.value)
    assert not (tmp_path / "out").exists()


def test_flags_override_the_file_and_an_idle_rule_gets_a_suggestion(tmp_path):
    file = rules(tmp_path, "_=cpu\nTanh=cpu\nMatMull=cpu")
    report = skewline.split(layers(1), part_file=file, backends=["cpu", "dsp"], default="dsp")
    assert [part["backend"] for part in report["parts"]] == ["dsp", "cpu"]
    assert report["warnings"] == ["line 9: 'MatMull' places no node; did you mean 'MatMul'?"]


def test_constant_work_is_copied_and_what_a_backend_lacks_is_folded(tmp_path):
    model = graph(
        "t = Transpose(w)  a = MatMul(x, t)  b = Erf(a)  k = Erf(t)  c = MatMul(b, t)  y = MatMul(c, k)",
        w=draw(4, 4),
    )
    report = split_and_check(model, X, tmp_path, 1e-6, part_file=rules(tmp_path, "Erf=cpu"))
    assert contents(report) == [
        ("npu", "Transpose MatMul"),
        ("cpu", "Erf"),
        ("npu", "Transpose MatMul MatMul"),
    ]
    assert [part["inputs"] for part in report["parts"]] == [["x"], ["a"], ["b"]]
    assert [part["weight_bytes"] for part in report["parts"]] == [64, 0, 128]


def test_random_numbers_are_drawn_once_and_passed(tmp_path):
    model = graph("r = RandomNormal<shape = [4], seed = 1.0>()  a = Add(x, r)  b = Erf(a)  y = Sub(b, r)")
    assert "r" in skewline.split(model, part_file=rules(tmp_path, "Erf=cpu"))["parts"][2]["inputs"]


def test_outputs_that_are_inputs_constants_or_read_again_and_inputs_with_defaults(tmp_path):
    model = graph(
        "a = Mul(x, gain)  y = Neg(a)  k = Neg(w)  dead = Abs(a)  same = Identity(x)",
        "a;float[4] k;y;float[4] w;same;x",
        inputs="float[n, 4] x, float[4] gain, float[2] unused",
        w=draw(4),
        gain=draw(4),
    )
    feed = {**X, "unused": draw(2)}
    assert split_and_check(model, feed, tmp_path, cut="a")["parts"][0]["inputs"] == ["x"]
    feed["gain"] = draw(4)
    assert_same(
        skewline.InferenceSession(tmp_path / "model.conn.json").run(None, feed), oracle(model).run(None, feed)
    )
    assert skewline.verify(model, tmp_path / "model.conn.json")


def test_a_model_without_work_is_one_part(tmp_path):
    assert (
        len(
            split_and_check(graph("y = Neg(w)", "float[4] y", w=draw(4)), X, tmp_path, max_weights="1kB")[
                "parts"
            ]
        )
        == 1
    )


def test_a_cut_finds_the_other_values_that_cross(tmp_path):
    model = graph(
        "a = Neg(x)  side = Abs(x)  b = Sin(a)  c = Cos(a)  d = Add(b, c)  e = Mul(d, a)  y = Add(e, side)"
    )
    report = split_and_check(model, X, tmp_path, cut="d")
    assert report["parts"][1]["inputs"] == ["x", "d", "a"]
    assert report["parts"][1]["model"].graph.input[1].type.tensor_type.shape.dim[0].dim_param == "n"
    assert [nodes for _, nodes in contents(split_and_check(model, X, tmp_path, cut=["e", "b", "c"]))] == [
        "Neg Sin Cos",
        "Add Mul",
        "Abs Add",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": "p00"}, "cannot cut at 'p00'.*did you mean 'p0'"),
        ({"cut": "x"}, "'x': it is an input"),
        ({"cut": "w0"}, "'w0': it is a constant"),
        ({"cut": "x2"}, "no node reads it"),
        ({"stages": 5}, "only 4 pieces"),
        ({"max_weights": 63}, "MatMul node 'p0' needs 64 B"),
        ({"max_weights": 64, "stages": 1}, "2 would do"),
        ({"max_weights": "2 apples"}, "not a size"),
        ({"stages": 2, "cut": "p0"}, "not both"),
        ({}, "say how to split"),
    ],
)
def test_an_impossible_request_says_why(options, message):
    with pytest.raises(skewline.OptionError, match=message):
        skewline.split(layers(2), **options)


def test_stages_are_even_and_do_not_cut_through_a_fusion(tmp_path):
    report = split_and_check(layers(6, 64), {"x": draw(3, 64)}, tmp_path, stages=3)
    assert contents(report) == [("cpu", "MatMul Tanh MatMul Tanh")] * 3


def test_measured_costs_steer_the_stages(tmp_path):
    path, costs = tmp_path / "m.onnx", tmp_path / "costs.json"
    onnx.save(layers(4), path)
    command("bench", path, "--save-costs", costs, "--hint", "n=5")
    measured = json.loads(costs.read_text())
    assert measured["sizes"] == {"n": 5}
    assert len(measured["seconds"]) == 8
    assert min(measured["seconds"].values()) > 0
    measured["seconds"]["p3"] = 1.0
    costs.write_text(json.dumps(measured))
    assert [part["nodes"] for part in skewline.split(path, stages=2, costs=costs)["parts"]] == [6, 2]
    with pytest.raises(skewline.Error, match="of another model"):
        skewline.split(graph("y = Neg(x)"), stages=1, costs=costs)
    costs.write_text('{"version": 2}')
    with pytest.raises(skewline.Error, match="version 2"):
        skewline.split(path, stages=2, costs=costs)


def test_a_weight_limit_gives_the_fewest_parts_and_combines_with_backends(tmp_path):
    assert len(split_and_check(layers(5), X, tmp_path, max_weights="0.128 KB")["parts"]) == 3
    file = rules(tmp_path, "x1=cpu", comply="opname")
    report = split_and_check(layers(5), X, tmp_path, max_weights=128, part_file=file)
    assert [(part["backend"], part["weight_bytes"]) for part in report["parts"]] == [
        ("npu", 64),
        ("cpu", 0),
        ("npu", 128),
        ("npu", 128),
    ]


def test_thousands_of_parts_and_a_hint_for_a_size_without_a_name():
    assert len(skewline.split(layers(3000), max_weights=128)["parts"]) == 1500
    unnamed = graph("y = MatMul(x, w)", inputs="float[?, 4] x", w=draw(4, 4))
    assert skewline.split(unnamed, stages=1, hints={"x[0]": 10})["parts"][0]["flops"] == 320


def test_functions_go_with_their_callers_and_their_results_have_types(tmp_path):
    model = skewline.outline(layers(4))
    report = split_and_check(model, X, tmp_path, cut="x2")
    assert [len(part["model"].functions) for part in report["parts"]] == [1, 1]
    assert len(split_and_check(model, X, tmp_path, part_file=rules(tmp_path, "Tanh=cpu"))["parts"]) == 8


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({}, None),
        ({"types": ["int8"]}, "it works on float32"),
        ({"max_rank": 1}, "it works at rank 2"),
        ({"static_shapes": True}, "its shapes are not static"),
        ({"constant_inputs": [1]}, None),
        ({"constant_inputs": [0]}, "its input 0 is not constant"),
        ({"attributes": {"transA": [0], "alpha": [0.1, 2]}}, None),
        ({"attributes": {"transB": [1]}}, "its transB is 0"),
        ({"attributes": {"alpha": {"min": 1.5}}}, "its alpha is 0.1"),
    ],
)
def test_a_profile_says_why_a_node_falls_back(tmp_path, limits, reason):
    model = graph("t = Neg(w)  y = Gemm<alpha = 0.1>(x, t)", w=draw(4, 4))
    report = split_and_check(model, X, tmp_path, device_profile=profile(tmp_path, operators={"GEMM": limits}))
    assert [entry["reason"] for entry in report["moved"]] == ([reason] if reason else [])
    assert contents(report) == ([("cpu", "Neg Gemm")] if reason else [("npu", "Gemm")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"operators": {"Conv": {"max_rnak": 4}}}', "did you mean 'max_rank'"),
        ('{"operators": {"Conv": {"types": ["float"]}}}', "'float' is no element type"),
        ('{"operators": {"Conv": {"max_rank": "four"}}}', "'operators.Conv.max_rank' must be a number"),
        ('{"operators": ["Conv"]}', "an object with a key for each"),
        ('{"operators": {},}', "line 1"),
        ("[" * 100_000, "nested more than"),
    ],
    ids=range(6),
)
def test_a_bad_profile_is_refused(tmp_path, content, message):
    (tmp_path / "d.json").write_text(content)
    with pytest.raises(skewline.Error, match=rf"d\.json.*{message}"):
        skewline.split(layers(1), device_profile=tmp_path / "d.json")


PRIMITIVES = {
    op: {}
    for op in [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Sqrt",
        "Erf",
        "Tanh",
        "ReduceMean",
        "Slice",
        "Concat",
        "HardSigmoid",
    ]
}


@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization<epsilon = 0.01>(a, w, v)",
        "LayerNormalization<axis = 0>(a, w)",
        "Gelu(a)",
        'Gelu<approximate = "tanh">(a)',
        "HardSwish(a)",
        'Pad<mode = "reflect">(a, pads)',
        'Pad<mode = "edge">(a, pads)',
    ],
)
def test_an_operator_is_spelled_out_where_that_removes_a_cut(tmp_path, node):
    weights = {"w": draw(4), "v": draw(4), "pads": np.array([1, 3, 0, 2])}
    device = profile(tmp_path, operators=PRIMITIVES)
    model = graph(f"a = Add(x, x)  b = {node}  y = Mul(b, b)", "float[i, j] y", **weights)
    report = split_and_check(model, X, tmp_path, 1e-6, device_profile=device)
    assert [part["backend"] for part in report["parts"]] == ["npu"]
    assert sum(report["rewritten"].values()) == 1
    beside_a_fallback = graph(
        f"s = Add(x, x)  a = Sin(s)  b = {node}  y = Mul(b, b)", "float[i, j] y", **weights
    )
    assert split_and_check(beside_a_fallback, X, tmp_path, device_profile=device)["rewritten"] == {}


def test_an_island_that_does_not_pay_gets_a_warning_or_goes_back(tmp_path):
    model = graph(
        "a = Add(x, x)  b = Sin(a)  y = MatMul(b, w)",
        "float[n, 512] y",
        inputs="float[n, 512] x",
        w=draw(512, 512),
    )
    options = {"device_profile": profile(tmp_path, operators={"Add": {}, "MatMul": {}}), "hints": {"n": 512}}
    assert (
        "unprofitable for 1 of the parts, first that of Add node 'a'"
        in skewline.split(model, **options)["warnings"][0]
    )
    report = split_and_check(model, {"x": draw(2, 512)}, tmp_path, merge_islands=True, **options)
    assert contents(report) == [("cpu", "Add Sin"), ("npu", "MatMul")]
    assert report["warnings"] == []


@pytest.mark.parametrize("name", ["matrix_engine", "vision_npu", "small_npu"])
def test_the_example_profiles_split_an_encoder(tmp_path, name):
    model = skewline.optimize(
        build(Config(2, width=32, heads=2, hidden=48, vocabulary=9, positions=8)),
        input_shapes={INPUTS[0]: [1, 3]},
    )
    report = split_and_check(
        model,
        dict.fromkeys(INPUTS, np.array([[1, 0, 1]])),
        tmp_path,
        1e-5,
        device_profile=PROFILES / f"{name}.json",
    )
    assert len({part["backend"] for part in report["parts"]}) == 2


def random_model(chance):
    """Returns the model and, for each node that is no constant work, its operator and the nodes that it reads."""
    values, lines, reads = {"x": None}, ["c = Neg(w)"], []
    for index in range(chance.randint(3, 7)):
        a, b, name = chance.choice(list(values)), chance.choice(list(values)), f"v{index}"
        op, line = chance.choice(
            [
                ("Add", f"Add({a}, {b})"),
                ("Sub", f"Sub({a}, {b})"),
                ("Sum", f"Sum({a}, c, {b})"),
                ("If", f"If(flag) <then_branch = t () => (float[n, 4] t{index}) {{ t{index} = Mul({a}, c) }},"
                       f" else_branch = e () => (float[n, 4] e{index}) {{ e{index} = Sin({b}) }}>"),
                ("Loop", f"Loop(trips, , {a}) <body = l (int64 i, bool go, float[n, 4] s) => (bool on, float[n, 4] l{index})"
                         f" {{ on = Identity(go)  l{index} = Sub(s, {b}) }}>"),
            ]
        )  # fmt: skip
        lines.append(f"{name} = {line}")
        reads.append((op, {values[a], values[b]} - {None}))
        values[name] = index
    unread = [
        name
        for name, index in values.items()
        if index is not None and not any(index in sources for _, sources in reads)
    ]
    outputs = ";".join(dict.fromkeys([*unread, chance.choice(list(values)[1:])]))
    return graph(
        "\n".join(lines), outputs, inputs="float[n, 4] x, bool flag", w=draw(4), trips=np.array(2)
    ), reads


def fewest_parts(reads, moved):
    for count in itertools.count(1):
        for parts in itertools.product(range(count), repeat=len(reads)):
            sides = {(part, op in moved) for part, (op, _) in zip(parts, reads, strict=True)}
            if len(sides) == len(set(parts)) and all(
                parts[s] <= parts[n] for n, (_, sources) in enumerate(reads) for s in sources
            ):
                return count
    return None


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_give_the_fewest_parts_and_identical_results(tmp_path, seed):
    chance = random.Random(seed)
    model, reads = random_model(chance)
    feed = {**X, "flag": np.array(seed % 2 == 0)}
    moved = chance.sample(["Add", "Sub", "Sum", "If", "Loop"], 2)
    report = split_and_check(
        model, feed, tmp_path, part_file=rules(tmp_path, "\n".join(f"{op}=cpu" for op in moved))
    )
    assert len(report["parts"]) == fewest_parts(reads, moved)
    assert len(split_and_check(model, feed, tmp_path, stages=3)["parts"]) == 3


def test_the_command_writes_ones_layout_and_its_parts_run_as_a_stream(tmp_path):
    model, path, folder = layers(2), tmp_path / "my net.onnx", tmp_path / "new" / "parts"
    onnx.save(model, path)
    assert len(json.loads(command("split", path, folder, "--cut", "x1", "p1", "--json").stdout)["parts"]) == 3
    assert "backend" in command("split", path, folder, "--stages", 2, "--dry-run").stdout
    assert not folder.exists()

    command("split", path, folder, "--cut", "x1")
    first, second = "my net.00001_cpu.onnx", "my net.00002_cpu.onnx"
    assert sorted(file.name for file in folder.iterdir()) == [
        first,
        second,
        "my net.conn.ini",
        "my net.conn.json",
    ]
    ini = configparser.ConfigParser()
    ini.read(folder / "my net.conn.ini")
    assert {name: dict(ini[name]) for name in ini.sections()} == {
        "source": {"file": "my net.onnx", "i1": "x", "o1": "x2"},
        "models": {"m1": first, "m2": second},
        first: {"file": first, "i1": "x", "o1": "x1"},
        second: {"file": second, "i1": "x1", "o1": "x2"},
    }

    joined, requests = folder / "my net.conn.json", draw(5, 2, 4)
    assert len(json.loads(command("plan", joined, "--json").stdout)["stages"]) == 2
    np.save(tmp_path / "in.npy", requests)
    command("run", joined, "--stream", "--input", tmp_path / "in.npy", "--output", tmp_path / "out.npy")
    assert_same(
        [np.load(tmp_path / "out.npy")], [np.stack([oracle(model).run(None, {"x": x})[0] for x in requests])]
    )
    command("verify", path, joined)
    (folder / first).unlink()
    assert first in command("verify", path, joined, status=1).stderr


def test_balance_counts_transfer_and_keeps_groups_together():
    chain = {"cost": [4, 1, 1, 4], "edges": [(0, 1), (1, 2), (2, 3)], "stages": 2}
    assert skewline.balance(**chain) == [0, 0, 1, 1]
    assert skewline.balance(**chain, transfer=[1, 9, 0, 0]) == [0, 0, 0, 1]
    assert skewline.balance(**chain, memory=[5, 1, 1, 1], max_memory=5) == [0, 1, 1, 1]
    assert len(set(skewline.balance(**chain, together=[[0, 3]]))) == 1
    assert skewline.balance(cost=[], stages=3) == []
    with pytest.raises(skewline.OptionError, match="there is no node 4"):
        skewline.balance(cost=[1], edges=[(0, 4)], stages=1)
