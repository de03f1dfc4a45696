"""The exported pipeline and the runtime's, against a plain loop over unoptimized ONNX Runtime."""

import itertools
import json
import random

import numpy as np
import onnx
import pytest

import skewline
from helpers import Draw, assert_same, command, oracle, parse

CELL = """cell (float[n, 4] x, float[n, 4] h) => (float[n, 4] y, float[n, 4] next) {
    a = MatMul(x, A)  b = MatMul(h, B)  c = Add(a, b)  next = Tanh(c)  d = MatMul(next, A)  y = Add(d, a) }"""


def cell(opset=21):
    draw = Draw()
    return parse(CELL, opset, A=draw(4, 4) / 2, B=draw(4, 4) / 2)


def random_model(chance):
    """A chain with values that skip far ahead, a recurrence, a state that is only delayed, and odd outputs."""
    draw, names, lines = Draw(chance.randrange(99)), ["x"], ["k = Neg(w)"]
    state_at = chance.randrange(12)
    for index in range(12):
        lines.append(f"m{index} = MatMul({names[-1]}, {chance.choice(['w', 'k', 'big'])})")
        other = (
            "h"
            if index == state_at
            else chance.choice([*names, "z", "gain", *(["h", "late"] if index > state_at else [])])
        )
        lines.append(f"s{index} = Add(m{index}, {other})  v{index} = Sin(s{index})")
        names.append(f"v{index}")
    outputs = ["y", "next", "delayed", "early", "echo"]
    lines.append(
        f"y = Identity(v11)  next = Neg(v{state_at})  delayed = Identity(z)  early = Abs(v0)  echo = Identity(x)"
    )
    inputs = ", ".join(f"float[n, 20] {name}" for name in ["x", "h", "z", "late"])
    declared = ", ".join(f"float[n, 20] {name}" for name in outputs)
    body = f"g ({inputs}, float[20] gain) => ({declared}, float[20, 20] k) {{ {' '.join(lines)} }}"
    return parse(body, w=draw(20, 20) / 5, big=draw(20, 20) / 5, gain=draw(20))


def loop_over(model, stacks, state, carry):
    step, rows = oracle(model), []
    names = [output.name for output in model.graph.output]
    for index in range(len(next(iter(stacks.values())))):
        rows.append(
            dict(
                zip(names, step.run(None, {**{k: v[index] for k, v in stacks.items()}, **state}), strict=True)
            )
        )
        state = {target: rows[-1][source] for source, target in carry.items()}
    return [state[carry[name]] if name in carry else np.array([row[name] for row in rows]) for name in names]


@pytest.mark.parametrize("stages", range(1, 9))
@pytest.mark.parametrize("just_in_time", [None, [], ["x", "y"], ["x", "z"], ["y", "early", "echo", "k"]])
def test_any_stages_strategy_and_trip_count_give_the_same_results(stages, just_in_time):
    chance, draw = random.Random(f"{stages}{just_in_time}"), Draw(stages)
    model, carry = random_model(chance), {"next": "h", "delayed": "late"}
    looped = skewline.pipeline(
        model,
        stages=stages,
        overlap_io=just_in_time is not None,
        just_in_time=just_in_time or [],
        carry=carry,
    )
    onnx.checker.check_model(looped, full_check=True)
    assert [function.name for function in looped.functions] == [f"stage{i}" for i in range(stages)]
    exported, session = oracle(looped), skewline.InferenceSession(model, stages=stages, carry=carry)
    state = {"h": draw(2, 20), "late": draw(2, 20)}
    for trips in range(1, 21):
        stacks = {"x": draw(trips, 2, 20), "z": draw(trips, 2, 20)}
        expected = loop_over(model, stacks, state, carry)
        assert_same(exported.run(None, {**stacks, **state}), expected, tolerance=0)
    feeds = [{"x": x, "z": z} for x, z in zip(stacks["x"], stacks["z"], strict=True)]
    results = list(session.map([{**feeds[0], **state}, *feeds[1:]]))
    assert_same([np.stack([row[0] for row in results]), results[-1][1]], expected[:2], 1e-3)

    none = exported.run(None, {"x": draw(0, 2, 20), "z": draw(0, 2, 20), **state})
    assert [(array.shape[0], array.ndim, array.shape[-1]) for array in (none[0], none[5])] == [(0, 3, 20)] * 2
    assert_same(none[1:3], list(state.values()), tolerance=0)


@pytest.mark.parametrize("opset", [9, 11, 21])
def test_the_steady_loop_calls_every_stage_with_none_waiting_for_another(opset, draw):
    looped = skewline.pipeline(cell(opset), stages=3, overlap_io=True, carry="next=h")
    branch = onnx.helper.get_node_attr_value(looped.graph.node[-1], "then_branch")
    body = next(node for node in branch.node if node.op_type == "Loop").attribute[0].g
    calls = [node for node in body.node if node.domain == "skewline"]
    made_in_the_trip = {name for node in body.node for name in node.output}
    assert sorted(node.op_type for node in calls) == ["stage0", "stage1", "stage2"]
    assert made_in_the_trip.isdisjoint(name for node in calls for name in node.input)
    stacks, state = {"x": draw(7, 2, 4)}, {"h": draw(2, 4)}
    expected = loop_over(cell(), stacks, state, {"next": "h"})
    assert_same(oracle(looped).run(None, {**stacks, **state}), expected)
    assert_same(skewline.InferenceSession(looped).run(None, {**stacks, **state}), expected)


def test_a_state_may_grow(draw):
    model = parse(
        """g (float[1, 2] x, float[n, 2] past) => (float[1, 2] y, float[m, 2] present) {
        a = Neg(x)  present = Concat<axis = 0>(past, a)  y = ReduceSum(present, axes) }""",
        axes=[0],
    )
    stacks, state, carry = {"x": draw(6, 1, 2)}, {"past": draw(0, 2)}, {"present": "past"}
    expected = loop_over(model, stacks, state, carry)
    assert_same(
        oracle(skewline.pipeline(model, stages=3, carry=carry)).run(None, {**stacks, **state}), expected
    )
    session = skewline.InferenceSession(model, stages=2, carry=carry)
    results = [session.run(None, {"x": x, **({} if index else state)}) for index, x in enumerate(stacks["x"])]
    assert_same(results[-1], [expected[0][-1], expected[1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": 5, "carry": "next=h"}, "only 4 pieces"),
        ({"stages": 2, "carry": "nxt=h"}, "no output of that name; did you mean 'next'"),
        ({"stages": 2, "carry": ["next=h", "y=h"]}, "two outputs are carried into 'h'"),
        ({"stages": 2, "carry": ["next=h", "y=x"]}, "only 1 pieces"),
        ({"stages": 1, "carry": ["next=h", "y=x"]}, "no input that could count"),
        ({"stages": 2, "just_in_time": "q"}, "no input or output 'q'"),
    ],
)
def test_an_impossible_pipeline_says_why(options, message):
    with pytest.raises(skewline.Error, match=message):
        skewline.pipeline(cell(), **options)


def test_a_session_needs_the_first_state_and_keeps_it_through_a_failure(draw):
    session = skewline.InferenceSession(cell(), stages=2, carry={"next": "h"})
    xs, first = draw(2, 2, 4), draw(2, 4)
    expected = loop_over(cell(), {"x": xs}, {"h": first}, {"next": "h"})
    with pytest.raises(skewline.InputError, match="the first request must give"):
        session.run(None, {"x": xs[0]})
    for _ in range(2):
        session.run(None, {"x": xs[0], "h": first})[1][:] = 0
        with pytest.raises(skewline.Error, match="Add"):
            session.run(None, {"x": draw(3, 4)})
        assert_same(session.run(None, {"x": xs[1]}), [expected[0][1], expected[1]])
    with pytest.raises(skewline.OptionError, match="only one replica"):
        skewline.InferenceSession(cell(), replicas=2, threads=2, carry={"next": "h"})


@pytest.mark.parametrize("trips", [0, 1, 9])
def test_the_commands_carry_a_state(tmp_path, draw, trips):
    source, looped, inputs, outputs = (
        tmp_path / name for name in ("cell.onnx", "looped.onnx", "in.npz", "out.npz")
    )
    onnx.save(cell(), source)
    feed = {"x": draw(trips, 2, 4), "h": draw(2, 4)}
    np.savez(inputs, **feed)
    assert "stage 2" in command("pipeline", source, looped, "--stages", 3, "--carry", "next=h").stdout
    command(
        "run", source, "--stream", "--stages", 2, "--carry", "next=h", "--input", inputs, "--output", outputs
    )
    assert_same([np.load(outputs)[name] for name in ("y", "next")], oracle(looped).run(None, feed))


@pytest.mark.parametrize("stages", [1, 2, 5, 8])
def test_the_trace_agrees_with_the_schedule(tmp_path, draw, stages):
    model, inputs, trace, count = tmp_path / "m.onnx", tmp_path / "in.npz", tmp_path / "trace.json", 20
    onnx.save(random_model(random.Random(stages)), model)
    np.savez(inputs, x=draw(count, 2, 20), z=draw(count, 2, 20), late=draw(count, 2, 20), h=draw(2, 20))
    options = ["--stages", stages, "--carry", "next=h"]
    command(
        "run",
        model,
        "--stream",
        "--input",
        inputs,
        "--output",
        tmp_path / "o.npz",
        "--trace",
        trace,
        *options,
    )
    events = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    spans = {(e["name"], e["args"]["request"]): (e["ts"], e["ts"] + e["dur"]) for e in events}
    assert len(spans) == len(events)

    # The chart's rows are the steps in order, each a column behind the one before.
    rows = command("plan", model, *options).stdout.split("drain\n")[1].splitlines()
    steps = [row[:7].strip() for row in rows]
    assert steps == ["load", *(f"stage {i}" for i in range(stages)), "store"]
    for request in range(count):
        for earlier, later in itertools.pairwise(steps):
            assert spans[earlier, request][1] <= spans[later, request][0]
            # A stage is ahead of the next by at most its slot, one being handed over, and the one being worked on.
            if "stage" in earlier and "stage" in later and request >= 3:
                assert spans[later, request - 3][1] <= spans[earlier, request][0]
        assert all(spans[step, request - 1][1] <= spans[step, request][0] for step in steps if request)
