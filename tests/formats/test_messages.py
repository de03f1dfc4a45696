"""Files as people type them, and messages that say where the fault is."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, command, parse

MODEL = parse(
    "g (float[1, 2, 8, 8] x) => (float[1, 2, 6, 6] y) { a = Conv(x, w)  y = Tanh(a) }", w=Draw()(2, 2, 3, 3)
)
HEAD = "[partition]\nbackends=npu,cpu\ndefault=npu\ncomply=opcode\n"


def split(tmp_path, **files):
    for keyword, text in files.items():
        (tmp_path / keyword).write_text(text)
    return skewline.split(MODEL, **{keyword: tmp_path / keyword for keyword in files}, stages=1)


@pytest.mark.parametrize(
    "files",
    [
        {
            "part_file": "[partition] ; a=b\nbackends=\"npu,cpu\"\ndefault=npu;most\ncomply='opcode' # it's so\n[OPCODE] # rules\nTANH=cpu // x=y"
        },
        {
            "part_file": '// mine\n[partition]\nbackends="npu", "cpu"\ndefault="npu"\ncomply=opname\n[OPNAME]\n"y" = "cpu"'
        },
        {"part_file": HEAD.replace("opcode", "opname") + "[OPNAME]\n[xy]=cpu ; a glob"},
        {
            "device_profile": '\ufeff// data sheet\r\n{"about": "a // b", /* all */ "operators": {"CONV": {}}} // end'
        },
    ],
    ids=range(4),
)
def test_comments_and_quotes_change_nothing(tmp_path, files):
    report = split(tmp_path, **files)
    assert ([part["backend"] for part in report["parts"]], report["moved"][0]["op"]) == (
        ["npu", "cpu"],
        "Tanh",
    )
    assert all("unprofitable" in warning for warning in report["warnings"])


@pytest.mark.parametrize(
    ("keyword", "text", "message"),
    [
        ("part_file", HEAD.replace("default", "defualt"), "line 3 has 'defualt'; did you mean 'default'?"),
        ("part_file", HEAD.replace("partition", "partiton"), "[partiton]; did you mean 'partition'?"),
        ("part_file", HEAD.replace("opcode", "opcdoe"), "'opcdoe'; did you mean 'opcode'?"),
        (
            "device_profile",
            '{"operators": {"Conv": {"attributes": {"kernel_size": [3]}}}}',
            "did you mean 'kernel_shape'?",
        ),
        ("device_profile", '{"types": ["flaot32"], "operators": {}}', "did you mean 'float32'?"),
        ("device_profile", '{"speedup": "10", "operators": {}}', "'speedup' must be a number, but is \"10\""),
        (
            "device_profile",
            '{"operators": {"Conv": {"attributes": {"pads": [[0, null]]}}}}',
            "'operators.Conv.attributes.pads[0][1]' must be",
        ),
        ("device_profile", '{"operators": {"Conv": {"max_rank": 2}, "Conv": {}}}', "it lists 'Conv' twice"),
        ("device_profile", '{"static_shapes": True}', "after the key 'static_shapes'"),
        ("costs", '{"seconds": {"a": [1]}}', "'seconds.a' must be a number, but is a list"),
        ("costs", '{"sizes": {"n": 1.5}, "seconds": {}}', "'sizes.n' must be a whole number"),
        ("costs", "{}", "the file needs 'seconds'"),
    ],
)
def test_an_error_names_its_file_and_its_key(tmp_path, keyword, text, message):
    with pytest.raises(skewline.Error, match=f"cannot read .*{keyword}") as caught:
        split(tmp_path, **{keyword: text})
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("keyword", "text", "message"),
    [
        ("part_file", HEAD + "defalt=cpu", "has no key 'defalt'; did you mean 'default'?"),
        ("part_file", HEAD + "default=cpu", "line 5 is ignored: line 3 gives 'default' already"),
        ("part_file", HEAD + "[OPCDOE]\nTanh=cpu", "did you mean 'opcode'?"),
        (
            "device_profile",
            '{"operators": {"Convv": {}, "com.example.Mine": {}}}',
            "'Convv', which is no operator of ONNX; did you mean 'Conv'?",
        ),
    ],
)
def test_what_is_ignored_is_pointed_out(tmp_path, keyword, text, message):
    (warning,) = (
        each for each in split(tmp_path, **{keyword: text})["warnings"] if "unprofitable" not in each
    )
    assert message in warning


def test_any_damage_to_a_checkpoint_is_harmless_or_names_the_file(tmp_path):
    trainer = skewline.Trainer(
        parse("g (float[n, 2] x) => (float[n, 2] y) { y = MatMul(x, w) }", w=Draw()(2, 2))
    )
    trainer.save_checkpoint(path := tmp_path / "state.npz")
    whole, weights, messages = path.read_bytes(), trainer.weights()["w"], []
    for at in range(len(whole)):
        path.unlink()
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
        try:
            trainer.load_checkpoint(path)
        except skewline.Error as error:
            messages.append(str(error))
        np.testing.assert_array_equal(trainer.weights()["w"], weights)
    assert len(messages) > len(whole) / 2
    assert [message for message in messages if "state.npz" not in message] == []


NAME = "é\x1b[2J\x07\x9b\x7f\u202e"
SHOWN = r"é\u001b[2J\u0007\u009b\u007f\u202e"


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx --input x.npy --output y.npz",
        "run m.onnx --output y.npz",
        "plan m.onnx",
        "split m.onnx --device-profile d.json --dry-run",
        "split m.onnx --device-profile d.json --json",
    ],
)
def test_control_characters_are_spelled_out(tmp_path, line):
    model = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")
    model.graph.node[0].input[0] = model.graph.input[0].name = "x" + NAME
    model.graph.node[0].output[0] = model.graph.output[0].name = NAME
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAME
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", Draw()(2))
    (tmp_path / "d.json").write_text('{"operators": {}}')
    done = subprocess.run(
        ["skewline", *line.split()], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert SHOWN in done.stdout + done.stderr
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()
    if "--json" in line:
        assert json.loads(done.stdout)["parts"][0]["outputs"] == [NAME]


def test_an_exception_spells_them_out_too(tmp_path):
    with pytest.raises(skewline.OptionError) as caught:
        skewline.split(MODEL, cut=NAME)
    assert SHOWN in str(caught.value)
    assert SHOWN in command("plan", tmp_path / NAME, status=1).stderr
