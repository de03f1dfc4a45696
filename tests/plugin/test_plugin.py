"""ONNX Runtime with our provider in it, against ONNX Runtime alone."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

import skewline.plugin
from helpers import Draw, assert_same, model_of, oracle, parse

draw = Draw()
NAME = skewline.plugin.get_ep_name()
MICROSOFT = ', "com.microsoft": 1'


@pytest.fixture(scope="module", autouse=True)
def _registered():
    ort.register_execution_provider_library("skewline", skewline.plugin.get_library_path())


def plugged(model, log_level=4, **provider_options):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, log_level
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == NAME], provider_options)
    return ort.InferenceSession(model.SerializeToString(), options, enable_fallback=0)


def claimed(session):
    """The operators of each part that our provider runs."""
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == NAME]
    return sorted(sorted(node.op_type for node in part.get_nodes()) for part in parts)


def check(model, *feeds, **provider_options):
    session, theirs = plugged(model, **provider_options), oracle(model)
    for feed in feeds:
        assert_same(session.run(None, feed), theirs.run(None, feed))
    return claimed(session)


def test_a_whole_model_is_one_part_at_any_size():
    feeds = [{"x": draw(n, 3, side, side)} for n, side in ((1, 9), (2, 12), (0, 5))]
    body = """c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w) r = LeakyRelu<alpha=0.3>(c) p = Pad<mode="edge">(r, pads)
              y = Softmax<axis=1>(p) s = Shape(x) z = ConstantOfShape<value=float[1] {2.5}>(s)"""
    model = model_of(
        body, feeds[0], "z y c", dynamic=True, w=draw(8, 3, 3, 3), pads=np.int64([0, 0, 1, 2, 0, 0, 2, 1])
    )
    assert check(model, *feeds, threads="2") == [
        ["ConstantOfShape", "Conv", "LeakyRelu", "Pad", "Shape", "Softmax"]
    ]


def test_lists_of_strings_and_omitted_operands():
    feed = {"x": draw(5, 2, 3)}
    body = (
        '"", y = RNN<hidden_size=4, direction="bidirectional", activations=["Relu", "Tanh"]>(x, w, r, , , h)'
    )
    assert check(model_of(body, feed, w=draw(2, 4, 3), r=draw(2, 4, 4), h=draw(2, 2, 4)), feed) == [["RNN"]]


def test_what_has_no_kernel_of_ours_stays_with_the_host():
    model = parse(
        """g (float[N,512] x) => (float[?,512] y, float[2,2] i) {
          a = MatMul(x, v) corner = Slice(a, zeros, twos) i = com.microsoft.Inverse(corner)
          s = ReduceSum(i) b = Add(a, s) y = MatMul(b, w) }""",
        imports=MICROSOFT,
        v=draw(512, 512),
        w=draw(512, 512),
        zeros=np.int64([0, 0]),
        twos=np.int64([2, 2]),
    )
    assert check(model, {"x": draw(3, 512)}) == []
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 256
    parts = check(model, {"x": draw(256, 512)})
    assert ["MatMul", "Slice"] in parts
    assert not any("Inverse" in part for part in parts)


def test_strings_stay_with_the_host():
    model = parse(
        "g (string[2] x) => (string[3] y) { y = Concat<axis=0>(x, more) }", more=np.array(["c"], object)
    )
    assert check(model, {"x": np.array(["a", "b"], object)}) == []


@pytest.mark.parametrize(
    ("trips", "bias", "parts"),
    [
        ("t", "b", [["Abs", "If", "Neg", "Neg"]]),
        # The host would not give a fused If the inputs that only its branches read.
        ("n", "k", [["Neg"]]),
    ],
)
def test_branches_and_loops_are_claimed_whole_where_the_host_allows(trips, bias, parts):
    model = parse(
        f"""g (bool c, int64 n, float[N,4] x, float[4] k) => (float[N,4] y) {{
          e = Neg(x) {"t = Abs(n) b = Neg(k)" if trips == "t" else ""}
          y = If(c) <then_branch = yes () => (float[N,4] a) {{ a = MatMul(e, w) }},
                     else_branch = no () => (float[N,4] z) {{
            z = Loop({trips}, , e) <body = l (int64 i, bool go, float[N,4] s) => (bool on, float[N,4] next) {{
              on = Identity(go) m = MatMul(s, w) next = Add(m, {bias}) }}> }}> }}""",
        w=draw(4, 4),
    )
    feeds = [{"c": np.array(c), "n": np.array(3), "x": draw(2, 4), "k": draw(4)} for c in (True, False)]
    assert check(model, *feeds) == parts


def test_heavy_branches_are_claimed_from_inside(capfd):
    model = parse(
        """g (bool c, float[N,M,256] x) => (float[N,M,256] y) {
          y = If(c) <then_branch = yes () => (float[N,M,256] a) { m = MatMul(x, w) s = Sin(m) a = Add(s, x) },
                     else_branch = no () => (float[N,M,256] b) { n = Neg(x) b = MatMul(n, w) }> }""",
        w=draw(256, 256) / 16,
    )
    check(model, *({"c": np.array(c), "x": draw(2, 3, 256)} for c in (True, False)), log_level=1)
    assert sorted(re.findall(r"Skewline claims (\d of \d)", capfd.readouterr().err)) == [
        "0 of 1",
        "2 of 2",
        "3 of 3",
    ]


def test_what_the_host_does_not_check_is_not_relied_on():
    model = parse(
        """g (float[N,4] x, float[N,4] v, float s) => (float[?,4] y, int64[?] shape) {
          a = Add(x, v) y = Mul(a, s) shape = Shape(y) }"""
    )
    feeds = [
        {"x": draw(x, 4), "v": draw(v, 4), "s": np.asarray(draw(*s))}
        for x, v, s in ((3, 3, ()), (1, 3, ()), (3, 3, (2, 1, 4)), (3, 1, ()), (2, 2, ()))
    ]
    assert check(model, *feeds) == [["Add", "Mul", "Shape"]]


def test_an_initializer_that_is_an_input_can_be_replaced():
    model = parse("g (float[2,4] x, float[4,4] w) => (float[2,4] y) { y = MatMul(x, w) }", w=draw(4, 4))
    assert check(model, {"x": draw(2, 4)}, {"x": draw(2, 4), "w": draw(4, 4)}) == [["MatMul"]]


def test_threads_share_a_session_that_a_failure_leaves_usable():
    table = draw(50, 8)
    session = plugged(parse("g (int64[N] x) => (float[N,8] y) { y = Gather(table, x) }", table=table))
    assert claimed(session) == [["Gather"]]
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="Gather node"):
        session.run(None, {"x": np.int64([50])})
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(None, {"x": np.arange(n)})[0], range(50))
        assert_same(list(results), [table[:n] for n in range(50)])


@pytest.mark.parametrize(
    ("options", "message"), [({"thread": "2"}, "no option 'thread'"), ({"threads": "-1"}, "threads must")]
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(Exception, match=message):
        plugged(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), **options)
