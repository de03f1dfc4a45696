#include <cmath>
#include <condition_variable>
#include <thread>

#include "backends/device_tensor.h"
#include "planner/sample_plans.h"
#include "runtime/executable.h"
#include "session/adapted_module.h"

namespace skewline {
namespace {

enum Event : uint8_t { kUpload, kRun, kDownload };

/// What a test device has done, and on which threads.
struct Ledger {
  void note(Event event) {
    std::unique_lock lock(mutex);
    const int number = counts[event]++;
    threads[event].insert(std::this_thread::get_id());
    changed.notify_all();
    const auto may_end = [&] { return !may_go_on || may_go_on(event, number); };
    EXPECT_TRUE(changed.wait_for(lock, std::chrono::seconds(10), may_end));
  }

  /// These count the events that have begun.
  std::array<int, 3> counts{};
  std::array<std::set<std::thread::id>, 3> threads;
  /// Holds an event until it is true.
  std::function<bool(Event, int number)> may_go_on;
  std::atomic<int> live_tensors = 0;
  std::mutex mutex;
  std::condition_variable changed;
};

class CountedTensor final : public DeviceTensor {
 public:
  CountedTensor(const Tensor& source, Ledger& ledger) : elements(source.clone()), ledger_(ledger) {
    ++ledger_.live_tensors;
  }
  ~CountedTensor() override { --ledger_.live_tensors; }

  Tensor download() const override {
    ledger_.note(kDownload);
    return elements.clone();
  }
  const Tensor& outline() const override { return elements; }

  const Tensor elements;

 private:
  Ledger& ledger_;
};

/// It reads nothing on the host, and leaves nothing there.
class CountingProgram final : public Program {
 public:
  CountingProgram(Module part, Ledger& ledger)
      : inner_(compile_for_reference(std::move(part), host_)), ledger_(ledger) {}

  Datum upload(size_t, const Datum& value) override {
    ledger_.note(kUpload);
    if (std::isnan(value.tensor().data<float>().front())) fail("the link is down");
    return on_device(value);
  }

  std::vector<Datum> run(std::span<const Datum> inputs) override {
    ledger_.note(kRun);
    std::vector<Datum> values;
    for (const Datum& input : inputs) {
      const auto* tensor = dynamic_cast<const CountedTensor*>(DeviceTensor::behind(input));
      if (!tensor) fail("an input is not on the device");
      values.emplace_back(tensor->elements);
    }
    values = inner_->run(values);
    for (Datum& value : values) value = on_device(value);
    return values;
  }

 private:
  Datum on_device(const Datum& value) const {
    return DeviceTensor::handle_on(std::make_shared<CountedTensor>(value.tensor(), ledger_));
  }

  Device host_{{"host"}};
  std::unique_ptr<Program> inner_;
  Ledger& ledger_;
};

/// Runs the stages of providers in ONNX Runtime's place.
class CountingBackend final : public Backend {
 public:
  explicit CountingBackend(Ledger& ledger) : ledger_(ledger) {}
  std::string_view name() const override { return "ort"; }
  bool supports(const Node&) const override { return true; }
  std::unique_ptr<Program> compile(Module part, Device&, const WeightStore&) const override {
    return std::make_unique<CountingProgram>(std::move(part), ledger_);
  }

 private:
  Ledger& ledger_;
};

class DeviceMemory : public testing::Test {
 protected:
  static constexpr size_t kFirst = 0, kSecond = 1, kHost = 2;

  /// Each node is a stage, on the device that is given for it.
  void start(const std::string& graph, std::vector<size_t> devices,
             const std::map<std::string, std::string>& carry = {}) {
    model = {encode_onnx(parse(graph))};
    const Prepared prepared = prepare(model, carry);
    for (size_t stage = 0; Node* node : prepared.module.graph->nodes())
      node->placement.stage = static_cast<int>(std::min(stage++, devices.size() - 1));
    DeviceLayout layout = lay_out_devices({.devices = {"ort:test:0", "ort:test:1", "cpu:0"}}, {0});
    layout.devices.back().cores.clear();
    layout.device_of_stage = std::move(devices);
    executable.emplace(make_plan(prepared, {}, {}, layout), trace,
                       Bindings{.backends = {std::make_shared<CountingBackend>(ledger)}});
  }

  static Tensor request(float seed) { return Tensor::of<float>({3}, {seed, -0.5F * seed, 0.25F}); }

  void expect_right(const Values& results, const Values& inputs) const {
    Device device({"oracle"});
    const Values wanted = compile_for_reference(load(model), device)->run(inputs);
    ASSERT_EQ(results.size(), wanted.size());
    for (size_t index = 0; index < wanted.size(); ++index) {
      for (size_t place = 0; const float number : wanted[index].tensor().data<float>())
        EXPECT_NEAR(results[index].tensor().data<float>()[place++], number, 1e-5);
    }
  }

  void stream(int requests) {
    std::vector<std::future<Values>> pending;
    pending.reserve(requests);
    for (int index = 0; index < requests; ++index)
      pending.push_back(executable->submit({request(static_cast<float>(index))}));
    for (float seed = 0; std::future<Values>& results : pending)
      expect_right(results.get(), {request(seed++)});
  }

  /// For each request, as uploads and downloads.
  std::pair<int, int> copies_in(const std::string& graph, std::vector<size_t> devices) {
    constexpr int kRequests = 5;
    ledger.counts = {};
    start(graph, std::move(devices));
    stream(kRequests - 1);
    expect_right(executable->run({request(7)}), {request(7)});
    EXPECT_EQ(ledger.live_tensors, 0);
    EXPECT_EQ(ledger.counts[kUpload] % kRequests + ledger.counts[kDownload] % kRequests, 0);
    return {ledger.counts[kUpload] / kRequests, ledger.counts[kDownload] / kRequests};
  }

  Ledger ledger;
  Trace trace;
  ModelBytes model;
  std::optional<Executable> executable;
};

constexpr const char* kChain = "g (float[3] x) => (float[3] y) { a = Tanh(x)  b = Sin(a)  y = Exp(b) }";
constexpr const char* kSkips = "g (float[3] x) => (float[3] y) { a = Tanh(x)  b = Sub(a, x)  y = Mul(b, a) }";

TEST_F(DeviceMemory, StagesOfOneDeviceMakeNoCopyBetweenThem) {
  EXPECT_EQ(copies_in(kChain, {kFirst, kFirst, kFirst}), std::pair(1, 1));
  EXPECT_EQ(copies_in(kSkips, {kFirst, kFirst, kFirst}), std::pair(1, 1));
}

TEST_F(DeviceMemory, AValueCrossesOnlyToWhereItIsRead) {
  EXPECT_EQ(copies_in(kChain, {kHost, kFirst, kHost}), std::pair(1, 1));
  EXPECT_EQ(copies_in(kChain, {kFirst, kSecond, kSecond}), std::pair(2, 2));
  // `a` comes to the host, and stays on the device too.
  EXPECT_EQ(copies_in(kSkips, {kFirst, kHost, kFirst}), std::pair(2, 2));
  EXPECT_EQ(copies_in(kSkips, {kFirst, kSecond, kSecond}), std::pair(3, 2));
  EXPECT_EQ(
      copies_in("g (float[3] x) => (float[3] a, float[3] y) { a = Tanh(x)  y = Sin(a) }", {kFirst, kFirst}),
      std::pair(1, 2));
}

TEST_F(DeviceMemory, CopiesInBothDirectionsOverlapTheCompute) {
  // The second run ends only beside the third upload and the first download, which waits for it to begin.
  ledger.may_go_on = [&](Event event, int number) {
    if (event == kRun && number == 1) return ledger.counts[kUpload] > 2 && ledger.counts[kDownload] > 0;
    const bool is_beside = (event == kDownload && number == 0) || (event == kUpload && number == 2);
    return !is_beside || ledger.counts[kRun] > 1;
  };
  start(kChain, {kFirst});
  stream(4);
  std::set<std::thread::id> all;
  for (const std::set<std::thread::id>& threads : ledger.threads) all.insert(threads.begin(), threads.end());
  EXPECT_EQ(all.size(), 3);
}

TEST_F(DeviceMemory, AFailedCopyFailsItsRequestAlone) {
  start(kChain, {kFirst, kFirst});
  std::future<Values> failing = executable->submit({request(NAN)});
  stream(3);
  expect_error([&] { failing.get(); }, "the link is down");
  EXPECT_EQ(ledger.live_tensors, 0);
}

TEST_F(DeviceMemory, AStateStaysOnItUntilItIsRead) {
  start("g (float[3] x, float[3] h) => (float[3] next) { a = Tanh(x)  next = Sub(a, h) }", {kFirst, kFirst},
        {{"next", "h"}});
  std::future<Values> first = executable->submit({request(1), request(2)});
  const Values second = executable->submit({request(3), {}}).get();
  EXPECT_EQ(ledger.counts, (std::array{3, 4, 0}));
  expect_right(second, {request(3), first.get().front()});
  EXPECT_EQ(ledger.counts[kDownload], 2);
}

TEST_F(DeviceMemory, ACacheThatIsHandedBackUnreadIsNeverCopied) {
  model = {encode_onnx(parse(R"(g (float[3] x, float[n] past) => (float[1] y, float[m] present) {
    present = Concat <axis = 0> (past, x)  y = ReduceSum (present) })"))};
  const auto open = [&](const char* device) {
    return std::make_unique<Executable>(
        make_plan(prepare_adapted(load(model)), {}, {{"n", 3}}, lay_out_devices({.devices = {device}}, {0})),
        trace, Bindings{.backends = {std::make_shared<CountingBackend>(ledger)}});
  };
  const std::unique_ptr<Executable> decoder = open("ort:test:0");
  Values results{{}, request(0)};
  for (const float seed : {1.0F, 2.0F, 4.0F}) results = decoder->run({request(seed), results[1]});
  // Each request copies its own input and its first result, and only the first its cache.
  EXPECT_EQ(ledger.counts, (std::array{4, 3, 3}));
  EXPECT_FLOAT_EQ(results[0].tensor().data<float>().front(), 4.5F);
  EXPECT_FLOAT_EQ(open("ort:test:1")->run({request(0), results[1]})[0].tensor().data<float>().front(), 4.75F);
  EXPECT_EQ(ledger.counts, (std::array{6, 4, 5}));
}

}  // namespace
}  // namespace skewline
