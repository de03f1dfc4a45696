import re
import subprocess
import sys
from pathlib import Path

import onnx
from PIL import Image

import classify_images
import npu_split
from helpers import parse


def output_of(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, check=True).stdout


def test_images_are_classified_in_order(tmp_path):
    by_colour = parse(
        "g (float[n, 3, 224, 224] x) => (float[n, 3] y) { p = GlobalAveragePool(x)  y = Flatten(p) }"
    )
    onnx.save(by_colour, tmp_path / "m.onnx")
    names = ["blue.png", "red.jpg", "lime.png"]
    for name in names:
        Image.new("RGB", (300, 200), name.split(".")[0]).save(tmp_path / name)
    printed = output_of(
        sys.executable, classify_images.__file__, tmp_path / "m.onnx", *(tmp_path / name for name in names)
    )
    assert printed.splitlines() == ["blue.png: class 2", "red.jpg: class 0", "lime.png: class 1"]


def test_a_network_is_cut_around_what_the_device_lacks(tmp_path, draw):
    body = 'a = Pad<mode = "reflect">(x, pads)  b = Conv(a, w)  c = Softplus(b)  y = Conv(c, w)'
    model = parse(
        f"g (float[n, 3, 8, 8] x) => (float[n, 3, 6, 6] y) {{ {body} }}",
        w=draw(3, 3, 3, 3),
        pads=[0, 0, 1, 1] * 2,
    )
    onnx.save(model, tmp_path / "net.onnx")
    printed = output_of(sys.executable, npu_split.__file__, tmp_path / "net.onnx", tmp_path / "parts")
    assert "net.00003_npu.onnx" in printed
    assert "Softplus 'c' is on cpu: the device lacks the operator" in printed


def test_the_custom_rule_fires(tmp_path):
    onnx.save(
        parse("g (float[4] a, float[4] b) => (float[4] y) { d = Sub(a, b)  y = Neg(d) }"), tmp_path / "m.onnx"
    )
    assert "fired 1 times" in output_of("custom_rule", tmp_path / "m.onnx", tmp_path / "out.onnx")
    assert [(node.op_type, list(node.input)) for node in onnx.load(tmp_path / "out.onnx").graph.node] == [
        ("Sub", ["b", "a"])
    ]


def test_digits_are_learnt(tmp_path):
    printed = output_of(
        sys.executable, Path(npu_split.__file__).with_name("train_digits.py"), tmp_path / "digits.onnx"
    )
    assert float(re.search(r"Right on ([\d.]+)% of 450 held-out", printed)[1]) >= 97
