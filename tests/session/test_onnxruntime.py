"""Each piece of a script runs on ONNX Runtime and on `skewline.onnxruntime`, and must give the same."""

import json
import queue
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import skewline
import skewline.onnxruntime
from helpers import Draw, assert_same, oracle, parse

draw = Draw()
X, Y, BIAS = draw(3, 4), draw(3, 4), draw(4)
FEED, WANT = {"x": X, "y": Y}, [X * Y + BIAS, -X]


@pytest.fixture(params=[onnxruntime, skewline.onnxruntime], ids=["theirs", "ours"])
def runtime(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    model = parse(
        "scores (float[N,4] x, float[N,4] y, float[4] bias) => (float[N,4] z, float[N,4] n) { p = Mul(x, y) z = Add(p, bias) n = Neg(x) }",
        bias=BIAS,
    )
    model.producer_name, model.domain, model.model_version = "tests", "org.example", 7
    model.doc_string, model.graph.doc_string = "of the model", "of the graph"
    model.metadata_props.add(key="character", value="a\n犬")
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def errors(runtime):
    return runtime.capi.onnxruntime_pybind11_state


def described(values):
    return [(value.name, value.type, value.shape) for value in values]


def test_options_and_enums_are_those_of_onnx_runtime():
    ours = skewline.onnxruntime
    for kind in ("SessionOptions", "RunOptions"):
        mine, theirs = getattr(ours, kind)(), getattr(onnxruntime, kind)()
        for name in (name for name in dir(theirs) if name[0] != "_" and not callable(getattr(theirs, name))):
            value = getattr(theirs, name)
            assert getattr(mine, name) == getattr(value, "value", value), name
    for kind in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = getattr(onnxruntime, kind).__members__
        assert getattr(ours, kind).__members__ == {name: int(value) for name, value in members.items()}


def test_an_ordinary_script(runtime, path):
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level, options.enable_cpu_mem_arena = 1, 4, False
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with pytest.raises(AttributeError):
        options.intra_op_threads = 2
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = runtime.InferenceSession(str(path), sess_options=options, providers=providers)
    assert (session.get_providers(), runtime.get_device()) == (["CPUExecutionProvider"], "CPU")
    assert "CPUExecutionProvider" in runtime.get_available_providers()
    assert described(session.get_inputs()) == [(name, "tensor(float)", ["N", 4]) for name in "xy"]
    assert described(session.get_overridable_initializers()) == [("bias", "tensor(float)", [4])]
    assert_same(session.run(None, FEED), WANT)
    assert_same(
        session.run(["z"], {"x": X.tolist(), "y": Y, "bias": -BIAS}, runtime.RunOptions()), [X * Y - BIAS]
    )


def test_metadata(runtime, path):
    about = runtime.InferenceSession(path.read_bytes()).get_modelmeta()
    assert (about.producer_name, about.domain, about.version) == ("tests", "org.example", 7)
    assert (about.description, about.graph_name, about.graph_description) == (
        "of the model",
        "scores",
        "of the graph",
    )
    assert about.custom_metadata_map == {"character": "a\n犬"}


def test_an_absent_provider_gives_way_to_the_next(runtime, path):
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = runtime.InferenceSession(path, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert_same(session.run(None, FEED), WANT)


@pytest.mark.filterwarnings("ignore:.*provider")
@pytest.mark.parametrize(
    "keywords",
    [
        {"providers": [["CPUExecutionProvider", {}]]},
        {"providers": ["CPUExecutionProvider"], "provider_options": []},
    ],
)
def test_malformed_providers_give_way_to_the_cpu(runtime, path, keywords):
    assert_same(runtime.InferenceSession(path, **keywords).run(None, FEED), WANT)


def test_options_and_arguments_can_be_keys(runtime, path):
    options = [runtime.SessionOptions(), runtime.SessionOptions(), runtime.RunOptions()]
    assert len({*options, *runtime.InferenceSession(path).get_inputs()}) == 5


def test_sizes_of_one_name_may_differ(runtime, path):
    session = runtime.InferenceSession(path)
    assert_same(session.run(["z"], {"x": X, "y": Y[:1]}), [X * Y[:1] + BIAS])
    assert_same(session.run(None, FEED), WANT)


def test_the_names_of_outputs_may_come_from_an_iterator(runtime, path):
    session = runtime.InferenceSession(path)
    for y in Y, Y[:1]:
        assert_same(session.run((name for name in ["n"]), {"x": X, "y": y}), [-X])


@pytest.mark.parametrize("options", [None, {}, {"arena_extend_strategy": "kSameAsRequested"}])
def test_our_own_session_runs_natively_however_the_cpu_is_named(path, options):
    providers = "CPUExecutionProvider" if options is None else [("CPUExecutionProvider", options)]
    session = skewline.InferenceSession(path, providers=providers)
    assert "ort:" not in session.describe()
    assert_same(session.run(iter(["z", "n"]), FEED), WANT)


def test_a_declared_scalar_may_have_any_shape(runtime):
    session = runtime.InferenceSession(
        parse("g (float[N,4] x, float s) => (float[N,4] y) { y = Mul(x, s) }").SerializeToString()
    )
    for scale in (BIAS[:1], BIAS, np.array(BIAS[1]), Y):
        assert_same(session.run(None, {"x": X, "s": scale}), [X * scale])


def test_a_list_takes_the_type_of_its_input(runtime):
    session = runtime.InferenceSession(
        parse("g (int64[N] x) => (int64[N] y) { y = Neg(x) }").SerializeToString()
    )
    assert_same(session.run(None, {"x": [1.5, -2.5, True]}), [np.array([-1, 2, -1])])


def test_the_file_may_go_once_it_is_loaded(runtime, path):
    session = runtime.InferenceSession(path)
    path.unlink()
    assert session.get_modelmeta().version == 7
    assert_same(session.run(["z"], {"x": X, "y": Y[:1]}), [X * Y[:1] + BIAS])


@pytest.mark.parametrize(
    ("body", "imports"), [("b = Neg(a)", ""), ("b = com.microsoft.Inverse(a)", ', "com.microsoft": 1')]
)
def test_terminate_ends_a_running_request(runtime, body, imports):
    model = parse(
        "g (int64 trips, float[2,2] x) => (float[2,2] y) { y = Loop(trips, , x) <body = b (int64 i, bool go, float[2,2] a)"
        f" => (bool on, float[2,2] b) {{ on = Identity(go) {body} }}> }}",
        imports=imports,
    )
    session, options, x = (
        runtime.InferenceSession(model.SerializeToString()),
        runtime.RunOptions(),
        np.float32([[0, 2], [-4, 0]]),
    )
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(errors(runtime).Fail, match="terminate flag"):
        session.run(None, {"trips": np.array(2**60), "x": x}, options)
    options.terminate = False
    assert_same(session.run(None, {"trips": np.array(2), "x": x}, options), [x])


def test_profiling(runtime, path, tmp_path):
    assert runtime.InferenceSession(path).end_profiling() == ""
    options = runtime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "times")
    session = runtime.InferenceSession(path, options)
    for _ in range(3):
        assert_same(session.run(None, FEED), WANT)
    written = Path(session.end_profiling())
    assert (written.parent, written.name[:6], session.get_profiling_start_time_ns() > 0) == (
        tmp_path,
        "times_",
        True,
    )
    events = json.loads(written.read_text())
    assert [event["name"] for event in events].count("model_run") == 3
    kernels = [event for event in events if event["cat"] == "Node"]
    assert sorted(op for k in kernels for op in k["args"]["op_name"].split("+")) == sorted(
        ["Mul", "Add", "Neg"] * 3
    )
    assert all(k["name"].endswith("_kernel_time") and k["dur"] >= 0 and k["ph"] == "X" for k in kernels)


def test_a_size_can_be_fixed(runtime, path):
    options = runtime.SessionOptions()
    options.add_free_dimension_override_by_name("N", 3)
    session = runtime.InferenceSession(path, options)
    assert session.get_inputs()[0].shape == [3, 4]
    with pytest.raises(errors(runtime).InvalidArgument):
        session.run(None, {"x": X[:2], "y": Y[:2]})


def test_the_optimized_model_can_be_saved(runtime, path, tmp_path):
    options = runtime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "small.onnx")
    runtime.InferenceSession(path, options)
    assert_same(oracle(tmp_path / "small.onnx").run(None, FEED), WANT)


def test_errors(runtime, path, tmp_path):
    with pytest.raises(errors(runtime).NoSuchFile):
        runtime.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(errors(runtime).InvalidProtobuf):
        runtime.InferenceSession(path.read_bytes()[:50])
    with pytest.raises(errors(runtime).InvalidGraph):
        runtime.InferenceSession(parse("g (bool[2] x) => (bool[2] y) { y = Sin(x) }").SerializeToString())
    session, stopped = runtime.InferenceSession(path), runtime.RunOptions()
    with pytest.raises(ValueError, match="'y'"):
        session.run(None, {"x": X})
    with pytest.raises(errors(runtime).InvalidArgument):
        session.run(None, {"x": X, "y": Y.astype(np.float64)})
    stopped.terminate = True
    with pytest.raises(errors(runtime).Fail, match="terminate"):
        session.run(None, FEED, stopped)


def test_what_would_change_a_result_is_refused_by_name():
    options = skewline.onnxruntime.SessionOptions()
    with pytest.raises(skewline.OptionError, match="add_initializer"):
        options.add_initializer("bias", skewline.onnxruntime.OrtValue.ortvalue_from_numpy(BIAS))
    with pytest.raises(skewline.OptionError, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")


def test_a_request_in_the_background(runtime, path):
    options, answers = runtime.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = runtime.InferenceSession(path, options)
    session.run_async(None, FEED, lambda *given: answers.put(given), "mine")
    results, data, message = answers.get(timeout=60)
    assert (data, message) == ("mine", "")
    assert_same(results, WANT)


def test_values_and_bindings(runtime, path):
    session, value = runtime.InferenceSession(path), runtime.OrtValue.ortvalue_from_numpy(X)
    assert (value.shape(), value.data_type(), value.device_name()) == ([3, 4], "tensor(float)", "cpu")
    assert (value.element_type(), value.tensor_size_in_bytes(), value.is_tensor_sequence()) == (1, 48, False)
    halves = runtime.OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([1, 2]), onnx.TensorProto.BFLOAT16)
    assert halves.data_type() == "tensor(bfloat16)"
    results = session.run_with_ort_values(None, {"x": value, "y": runtime.OrtValue.ortvalue_from_numpy(Y)})
    assert_same([result.numpy() for result in results], WANT)

    binding, negated = session.io_binding(), np.zeros_like(X)
    binding.bind_ortvalue_input("x", value)
    binding.bind_input("y", "cpu", 0, np.float32, Y.shape, Y.ctypes.data)
    binding.bind_output("n", "cpu", 0, np.float32, negated.shape, negated.ctypes.data)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    assert_same([negated, *binding.copy_outputs_to_cpu()], [-X, -X, WANT[0]])
    binding.bind_ortvalue_output("z", value)
    assert_same([output.numpy() for output in binding.get_outputs()], [-X, X])


def test_a_program_runs_unchanged(path, tmp_path):
    (tmp_path / "neighbour.py").write_text(
        "from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument"
    )
    (tmp_path / "program.py").write_text(
        "import sys, onnxruntime, neighbour\n"
        "try: onnxruntime.InferenceSession(sys.argv[1]).run(['nothing'], {})\n"
        "except neighbour.InvalidArgument: print(onnxruntime.__name__, __name__)\n"
    )
    command = [sys.executable, "-m", "skewline.onnxruntime", tmp_path / "program.py", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    assert done.stdout.split() == ["skewline.onnxruntime", "__main__"]


def test_a_module_runs_unchanged_with_its_children_and_the_tools_of_onnx_runtime(tmp_path):
    (tmp_path / "program.py").write_text(
        "import multiprocessing, sys, onnxruntime\n"
        "def whose(): return onnxruntime.InferenceSession.__module__.split('.')[0]\n"
        "if __name__ == '__main__':\n"
        "    from onnxruntime import datasets\n"
        "    session = onnxruntime.InferenceSession(datasets.get_example('sigmoid.onnx'))\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(whose(), pool.apply(whose), datasets.__name__, session.get_inputs()[0].name, sys.argv[1])\n"
    )
    command = [sys.executable, "-m", "skewline.onnxruntime", "-m", "program", "word"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60, cwd=tmp_path)
    assert done.stdout.split() == ["skewline", "skewline", "onnxruntime.datasets", "x", "word"]
