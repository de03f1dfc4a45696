"""The graph between passes, as `plan --dump-passes` writes it."""

import onnx

from helpers import Draw, command, parse


def test_each_pass_leaves_a_numbered_file_and_the_plan_comes_last(tmp_path):
    model = parse(
        "g (float[n, 4] x) => (float[n, 4] y) { idle = Identity(x)  p = MatMul(idle, w)  r = Relu(p)  y = Softmax(r) }",
        w=Draw()(4, 4),
    )
    onnx.save(model, tmp_path / "m.onnx")
    command(
        "plan",
        tmp_path / "m.onnx",
        "--stages",
        2,
        "--threads",
        2,
        "--dump-passes",
        tmp_path / "new" / "passes",
    )
    files = sorted((tmp_path / "new" / "passes").iterdir())
    assert [int(file.name[:2]) for file in files] == list(range(1, len(files) + 1))
    after = {file.stem[3:]: file.read_text() for file in files}
    assert (next(iter(after)), files[-1].stem[3:]) == ("read", "planning")
    assert "Identity" in after["check-and-infer"]
    assert "Identity" not in after["simplify"]
    assert "Fused" not in after["assign-backends"]
    assert "Fused" in after["lower-and-fuse"]
    assert after["simplify"].startswith("# After simplify, which took ")
    assert [line.split()[3] for line in after["planning"].splitlines() if line.startswith("into stage")] == [
        "3",
        "3",
    ]


def test_a_dump_replaces_an_earlier_one_and_nothing_else(tmp_path):
    onnx.save(parse("g (float[4] x) => (float[4] y) { a = Neg(x)  y = Abs(a) }"), tmp_path / "m.onnx")
    (tmp_path / "01-notes.txt").write_text("mine")
    # The two nodes fuse, so two stages take a second round of passes.
    command("plan", tmp_path / "m.onnx", "--stages", 2, "--dump-passes", tmp_path)
    command("plan", tmp_path / "m.onnx", "--dump-passes", tmp_path)
    assert len(list(tmp_path.glob("*-planning.txt"))) == 1
    assert (tmp_path / "01-notes.txt").read_text() == "mine"
