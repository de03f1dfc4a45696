"""Splitting TFLite and Circle models, with the parts chained in LiteRT's reference kernels."""

import json
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as lite
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from circle_schema import circle as circle_modules

import skewline
from helpers import Draw, command

circle = SimpleNamespace(
    **{
        name: value
        for module in vars(circle_modules).values()
        if hasattr(module, "__file__")
        for name, value in vars(module).items()
    }
)
draw = Draw()
X = {"x": draw(2, 4)}


class Builder:
    """Tensors are float32 of shape [?, 4] unless they are given otherwise."""

    def __init__(self, schema=lite):
        self.schema, self.model = schema, schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.subgraphs, self.model.operatorCodes = [], []
        self.subgraph()

    def make(self, kind, **fields):
        table = getattr(self.schema, f"{kind}T")()
        vars(table).update(fields)
        return table

    def subgraph(self):
        self.graph, self.names = self.make("SubGraph", tensors=[], operators=[], inputs=[], outputs=[]), {}
        self.model.subgraphs.append(self.graph)
        return self

    def tensor(self, name, data=None, kind="FLOAT32", shape=(2, 4), **fields):
        if name not in self.names:
            if data is not None:
                self.model.buffers.append(self.make("Buffer", data=np.frombuffer(data.tobytes(), np.uint8)))
                fields["buffer"], shape, kind = (
                    len(self.model.buffers) - 1,
                    data.shape,
                    data.dtype.name.upper(),
                )
            elif shape == (2, 4):
                fields["shapeSignature"] = [-1, 4]
            self.names[name] = len(self.graph.tensors)
            self.graph.tensors.append(
                self.make(
                    "Tensor",
                    name=name,
                    shape=list(shape),
                    type=getattr(self.schema.TensorType, kind),
                    **fields,
                )
            )
        return self.names[name]

    def indices(self, names):
        return [-1 if name == "-" else self.tensor(name) for name in names.split()]

    def op(self, code, inputs, outputs, options=None, custom=None, **fields):
        number = getattr(self.schema.BuiltinOperator, code)
        self.model.operatorCodes.append(
            self.make(
                "OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127), customCode=custom
            )
        )
        operator = self.make(
            "Operator",
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=self.indices(inputs),
            outputs=self.indices(outputs),
        )
        if options:
            operator.builtinOptionsType, operator.builtinOptions = (
                getattr(self.schema.BuiltinOptions, options),
                self.make(options, **fields),
            )
        operator.customOptions = list(b"\x01\x02\x03") if custom else None
        self.graph.operators.append(operator)
        return self

    def ends(self, inputs, outputs):
        self.graph.inputs, self.graph.outputs = self.indices(inputs), self.indices(outputs)
        return self

    def save(self, folder):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3" if self.schema is lite else b"CIR0")
        path = folder / ("m.tflite" if self.schema is lite else "m.circle")
        path.write_bytes(builder.Output())
        return path


def rules(folder, text, comply="opcode"):
    path = folder / "m.part"
    path.write_text(
        f"[partition]\nbackends=cpu,npu\ndefault=cpu\ncomply={comply}\n\n[{comply.upper()}]\n{text}\n"
    )
    return path


class Runner:
    def __init__(self, path):
        self.interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)

    def run(self, values):
        for entry in self.interpreter.get_input_details():
            if tuple(entry["shape"]) != values[entry["name"]].shape:
                self.interpreter.resize_tensor_input(entry["index"], values[entry["name"]].shape, strict=True)
        self.interpreter.allocate_tensors()
        for entry in self.interpreter.get_input_details():
            self.interpreter.set_tensor(entry["index"], values[entry["name"]])
        self.interpreter.invoke()
        return {
            entry["name"]: self.interpreter.get_tensor(entry["index"])
            for entry in self.interpreter.get_output_details()
        }


def split_and_check(path, feeds, **options):
    """Returns the parts. The feeds run one after another, so that state shows."""
    report = skewline.split(path, path.parent / "parts", **options)
    files = [path.parent / "parts" / part["file"] for part in report["parts"]]
    whole, runners = Runner(path), list(map(Runner, files))
    for feed in feeds:
        values = dict(feed)
        for part, runner in zip(report["parts"], runners, strict=True):
            results = runner.run({name: values[name] for name in part["inputs"]})
            assert list(results) == part["outputs"]
            values |= results
        for name, expected in whole.run(feed).items():
            np.testing.assert_array_equal(values[name], expected, strict=True)
    return [lite.ModelT.InitFromPackedBuf(file.read_bytes()) for file in files]


def forked(schema=lite):
    b = (
        Builder(schema)
        .op("RSQRT", "x", "a")
        .op("SQRT", "a", "b")
        .op("RSQRT", "b", "c")
        .op("RSQRT", "a", "d")
        .op("RSQRT", "d", "e")
    )
    return b.op("ADD", "c e", "y", "AddOptions").ends("x", "y")


def layers():
    b = Builder()
    for index in range(4):
        b.tensor(f"w{index}", draw(4, 4))
        b.op(
            "FULLY_CONNECTED",
            f"x{index or ''} w{index} -",
            f"x{index + 1}",
            "FullyConnectedOptions",
            fusedActivationFunction=index % 2,
        )
    return b.ends("x", "x4")


def test_siblings_and_joins_merge(tmp_path):
    assert (
        len(
            split_and_check(
                forked().save(tmp_path), [{"x": abs(X["x"])}], part_file=rules(tmp_path, "SQRT=npu")
            )
        )
        == 3
    )
    joined = (
        Builder()
        .op("ADD", "a b", "s", "AddOptions")
        .op("ADD", "s c", "t", "AddOptions")
        .op("SUB", "t d", "y", "SubOptions")
    )
    feed = {name: draw(2, 4) for name in "abcd"}
    assert (
        len(
            split_and_check(
                joined.ends("a b c d", "y").save(tmp_path), [feed], part_file=rules(tmp_path, "ADD=npu")
            )
        )
        == 2
    )


@pytest.mark.parametrize("options", [{"stages": 2}, {"max_weights": 128}, {"cut": "x2"}], ids=str)
def test_a_part_holds_only_its_own_aligned_weights_and_takes_any_batch(tmp_path, options):
    parts = split_and_check(layers().save(tmp_path), [X, {"x": draw(5, 4)}], **options)
    assert [[len(buffer.data) for buffer in part.buffers[1:]] for part in parts] == [[64, 64]] * 2
    content = (tmp_path / "parts" / "m.00001_cpu.tflite").read_bytes()
    assert [content.index(bytes(buffer.data)) % 16 for buffer in parts[0].buffers[1:]] == [0, 0]


def test_per_channel_quantization_several_outputs_and_widened_weights(tmp_path):
    b = Builder()

    def scaled(*scales):
        return b.make("QuantizationParameters", scale=list(scales), zeroPoint=[0] * len(scales))

    b.tensor("q", kind="INT8", quantization=scaled(0.02))
    b.tensor("w", (draw(4, 4) * 40).astype(np.int8), quantization=scaled(0.01, 0.02, 0.03, 0.005))
    b.tensor("r", kind="INT8", quantization=scaled(0.04))
    b.tensor("half", draw(2, 4).astype(np.float16))
    b.tensor("axis", np.array(1, np.int32))
    b.tensor("left", shape=(2, 2)), b.tensor("right", shape=(2, 2))
    b.op("QUANTIZE", "x", "q").op("FULLY_CONNECTED", "q w -", "r", "FullyConnectedOptions").op(
        "DEQUANTIZE", "r", "f"
    )
    b.op("DEQUANTIZE", "half", "k").op("ADD", "f k", "g", "AddOptions").op("MUL", "g k", "h", "MulOptions")
    b.op("SPLIT", "axis h", "left right", "SplitOptions", numSplits=2).ends("x", "right left g x k")
    parts = split_and_check(b.save(tmp_path), [X], part_file=rules(tmp_path, "r=npu\nh=npu", "opname"))
    assert [len(part.subgraphs[0].operators) for part in parts] == [1, 1, 3, 2, 2]


def test_if_and_while_take_their_subgraphs_along(tmp_path):
    b = Builder()
    (
        b.tensor("flag", kind="BOOL", shape=(1,)),
        b.tensor("zero", np.array([0], np.int32)),
        b.tensor("n", kind="INT32", shape=(1,)),
    )
    b.op("IF", "flag x", "a", "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    b.op("WHILE", "zero a", "n y", "WhileOptions", condSubgraphIndex=3, bodySubgraphIndex=4).ends(
        "x flag", "y"
    )
    b.subgraph().op("NEG", "p", "q").ends("p", "q").subgraph().op("SIN", "p", "q").ends("p", "q").subgraph()
    (
        b.tensor("i", kind="INT32", shape=(1,)),
        b.tensor("three", np.array([3], np.int32)),
        b.tensor("go", kind="BOOL", shape=(1,)),
    )
    b.op("LESS", "i three", "go").ends("i v", "go").subgraph()
    (
        b.tensor("i", kind="INT32", shape=(1,)),
        b.tensor("one", np.array([1], np.int32)),
        b.tensor("j", kind="INT32", shape=(1,)),
    )
    b.op("ADD", "i one", "j", "AddOptions").op("COS", "v", "w").ends("i v", "j w")
    feeds = [{**X, "flag": np.array([flag])} for flag in (True, False)]
    assert [len(part.subgraphs) for part in split_and_check(b.save(tmp_path), feeds, cut="a")] == [3, 3]


def test_operators_that_share_a_variable_stay_together(tmp_path):
    b = Builder()
    b.tensor("h", kind="RESOURCE", shape=()), b.tensor("again", kind="RESOURCE", shape=())
    b.op("CALL_ONCE", "", "", "CallOnceOptions", initSubgraphIndex=1).op("NEG", "x", "a")
    b.op("VAR_HANDLE", "", "h", "VarHandleOptions", sharedName="sum").op("READ_VARIABLE", "h", "old").op(
        "ADD", "old a", "new", "AddOptions"
    )
    b.op("VAR_HANDLE", "", "again", "VarHandleOptions", sharedName="sum").op(
        "ASSIGN_VARIABLE", "again new", ""
    ).op("SIN", "new", "y")
    b.ends("x", "y").subgraph()
    b.tensor("h", kind="RESOURCE", shape=()), b.tensor("start", draw(2, 4))
    path = (
        b.op("VAR_HANDLE", "", "h", "VarHandleOptions", sharedName="sum")
        .op("ASSIGN_VARIABLE", "h start", "")
        .save(tmp_path)
    )
    assert [len(part.subgraphs[0].operators) for part in split_and_check(path, [X] * 3, stages=3)] == [
        1,
        6,
        1,
    ]
    with pytest.raises(skewline.OptionError, match="cannot cut at 'old'"):
        skewline.split(path, cut="old")


@pytest.mark.parametrize(
    "words",
    [
        ["--part_file", "m.part", "--input_file", "m.circle", "--work_path", "{}"],
        ["m.part", "m.circle", "{}"],
    ],
    ids=["flags", "older"],
)
def test_ones_command_line_splits_a_circle_model(tmp_path, words):
    b = (
        forked(circle)
        .op("INSTANCE_NORM", "y x x", "z", "InstanceNormOptions", epsilon=0.5)
        .op("CUSTOM", "z", "out", custom="Mine")
    )
    b.ends("x", "out").save(tmp_path)
    rules(tmp_path, "SQRT=npu\nINSTANCE_NORM=npu\nCUSTOM=npu")
    subprocess.run(
        [
            "skewline-circle-partitioner",
            *(word.format(tmp_path) for word in words),
            "--backends",
            "npu,dsp",
            "--default",
            "dsp",
        ],
        check=True,
    )
    files = [part["file"] for part in json.loads((tmp_path / "m.conn.json").read_text())["parts"]]
    assert files == ["m.00001_dsp.circle", "m.00002_npu.circle", "m.00003_dsp.circle", "m.00004_npu.circle"]
    assert "m4=m.00004_npu.circle" in (tmp_path / "m.conn.ini").read_text()
    content = (tmp_path / files[-1]).read_bytes()
    last = circle.ModelT.InitFromPackedBuf(content)
    norm, custom = last.subgraphs[0].operators
    assert (content[4:8], norm.builtinOptions.epsilon, bytes(custom.customOptions)) == (
        b"CIR0",
        0.5,
        b"\x01\x02\x03",
    )
    assert last.operatorCodes[custom.opcodeIndex].customCode == b"Mine"


def test_the_command_picks_the_format_and_a_damaged_file_leaves_nothing(tmp_path):
    path = layers().save(tmp_path)
    assert len(json.loads(command("split", path, "--json", "--cut", "x1", "x3").stdout)["parts"]) == 3
    assert "cannot cut at 'nope'" in command("split", path, tmp_path, "--cut", "nope", status=2).stderr
    whole = path.read_bytes()
    for content in [b"", b"not a model at all", *(whole[:size] for size in range(8, len(whole) - 8, 37))]:
        path.write_bytes(content)
        with pytest.raises(skewline.ModelError, match=r"cannot read .*m\.tflite"):
            skewline.split(path, tmp_path / "out", stages=2)
    assert "m.tflite" in command("split", path, tmp_path / "out", "--stages", 2, status=1).stderr
    assert not (tmp_path / "out").exists()


def test_parts_keep_the_signature_the_metadata_and_the_appended_files(tmp_path):
    b = layers()
    ports = [
        [b.make("TensorMap", name=alias, tensorIndex=b.names[name])]
        for alias, name in [("audio", "x"), ("logits", "x4")]
    ]
    b.model.signatureDefs = [b.make("SignatureDef", signatureKey="encode", inputs=ports[0], outputs=ports[1])]
    b.model.metadata = []
    for name in ("license", "TFLITE_METADATA"):
        b.model.metadata.append(b.make("Metadata", name=name, buffer=len(b.model.buffers)))
        b.model.buffers.append(b.make("Buffer", data=np.frombuffer(f"of {name}".encode(), np.uint8)))
    with zipfile.ZipFile(path := b.save(tmp_path), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    for part in split_and_check(path, [X], cut="x2"):
        assert {entry.name: bytes(part.buffers[entry.buffer].data) for entry in part.metadata} == {
            b"license": b"of license",
            b"source/TFLITE_METADATA": b"of TFLITE_METADATA",
        }
    files = sorted(tmp_path.glob("parts/*.tflite"))
    whole, first, second = (
        Runner(file).interpreter.get_signature_runner("encode") for file in [path, *files]
    )
    np.testing.assert_array_equal(second(**first(audio=X["x"]))["logits"], whole(audio=X["x"])["logits"])
    with zipfile.ZipFile(files[1]) as archive:
        assert archive.read("labels.txt") == b"cat\ndog"


def test_a_second_signature_is_refused(tmp_path):
    b = layers().subgraph().op("NEG", "p", "q").ends("p", "q")
    b.model.signatureDefs = [b.make("SignatureDef", signatureKey="decode", subgraphIndex=1)]
    with pytest.raises(skewline.ModelError, match="its signature 'decode'"):
        skewline.split(b.save(tmp_path), stages=2)


class NewerTable:
    def Pack(self, builder):  # noqa: N802
        builder.StartObject(40)
        builder.PrependInt32Slot(39, 7, 0)
        return builder.EndObject()


@pytest.mark.parametrize("schema", [lite, circle], ids=["lite", "circle"])
@pytest.mark.parametrize("where", ["options", "kind of options", "tensor", "quantization"])
def test_what_the_installed_schema_would_lose_is_refused(tmp_path, schema, where):
    b = forked(schema)
    if where == "tensor":
        b.graph.tensors.append(NewerTable())
    elif where == "quantization":
        b.graph.tensors[1].quantization = NewerTable()
    else:
        b.graph.operators[-1].builtinOptions = NewerTable()
        if where == "kind of options":
            b.graph.operators[-1].builtinOptionsType = 200
    with pytest.raises(skewline.ModelError, match="the installed schema does not know"):
        skewline.split(b.save(tmp_path), stages=2)


def test_scales_of_blocks_go_with_their_weight(tmp_path):
    b = layers()
    details = b.make("BlockwiseQuantization", scales=b.tensor("scales", draw(4, 1)), zeroPoints=-1)
    b.graph.tensors[b.names["w3"]].quantization = b.make(
        "QuantizationParameters", detailsType=lite.QuantizationDetails.BlockwiseQuantization, details=details
    )
    skewline.split(b.save(tmp_path), tmp_path, cut="x3")
    tensors = (
        lite.ModelT.InitFromPackedBuf((tmp_path / "m.00002_cpu.tflite").read_bytes()).subgraphs[0].tensors
    )
    assert [tensors[each.quantization.details.scales].name for each in tensors if each.quantization] == [
        b"scales"
    ]


@pytest.mark.parametrize("shape", [(2, 4), (3, 4)], ids=["open", "fixed"])
def test_no_output_of_a_circle_part_is_read_inside_it(tmp_path, shape):
    b = Builder(circle)
    for name in "xaby":
        b.tensor(name, shape=shape)
    b.op("TANH", "x", "a").op("NEG", "a", "b").op("MUL", "b a", "y", "MulOptions").ends("x", "y")
    part = skewline.split(b.save(tmp_path), tmp_path, cut="b")["parts"][0]
    content = (tmp_path / part["file"]).read_bytes()
    graph = circle.ModelT.InitFromPackedBuf(content).subgraphs[0]
    assert not set(graph.outputs) & {index for operator in graph.operators for index in operator.inputs}
    # For these operators, only the identifier tells the formats apart.
    (tmp_path / "same.tflite").write_bytes(content.replace(b"CIR0", b"TFL3", 1))
    x = draw(5, 4) if shape == (2, 4) else draw(*shape)
    results = Runner(tmp_path / "same.tflite").run({"x": x})
    assert list(results) == part["outputs"] == ["a", "b"]
    np.testing.assert_allclose([results["a"], results["b"]], [np.tanh(x), -np.tanh(x)], atol=1e-6)


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "circle_schema", None)
    with pytest.raises(skewline.Error, match=r"pip install 'skewline\[circle\]'"):
        skewline.split("m.CIRCLE", stages=2)
