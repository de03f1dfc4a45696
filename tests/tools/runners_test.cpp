#include <unistd.h>

#include <cmath>
#include <fstream>

#include "skewline/split.h"
#include "support.h"

namespace skewline {
namespace {

/// The Tanh of y = Neg(Tanh(Abs(x))) is for the backend "npu".
class Runners : public testing::Test {
 protected:
  Runners() {
    std::filesystem::create_directories(folder);
    std::ofstream(folder / "npu.json") << R"({"operators": {"Tanh": {}}})";
    const Module model = parse("g (float[n] x) => (float[n] y) { a = Abs(x)  t = Tanh(a)  y = Neg(t) }");
    split(ModelBytes{encode_onnx(model)}, folder, {.device_profile = folder / "npu.json"});
  }
  ~Runners() override { std::filesystem::remove_all(folder); }

  Session open(const Runner& runner) const {
    const auto make = [=](const std::filesystem::path& part) {
      EXPECT_EQ(part.filename(), "model.00002_npu.onnx");
      return runner;
    };
    return Session(folder / "model.conn.json", {.runners = {{"npu", make}}});
  }

  static Feed request(float number) { return {{"x", Tensor::of<float>({1}, {number})}}; }
  static float only_number(const Datum& datum) { return datum.tensor().data<float>().front(); }

  const std::filesystem::path folder = testing::TempDir() + "runners" + std::to_string(getpid());
};

TEST_F(Runners, MayGiveViewsOfABufferThatTheyWriteAgain) {
  float buffer = 0;
  Session session = open([&](const Feed& inputs) {
    buffer = std::tanh(only_number(inputs.at("a")));
    return Feed{{"t", Tensor::view(DType::Float32, {1}, &buffer)}};
  });
  std::vector<std::future<Results>> pending;
  for (int eighths = -8; eighths < 16; ++eighths)
    pending.push_back(session.submit(request(static_cast<float>(eighths) / 8)));
  for (float number = -1; std::future<Results>& results : pending) {
    EXPECT_EQ(only_number(results.get().front()), -std::tanh(std::abs(number)));
    number += 0.125F;
  }
}

TEST_F(Runners, FailOneRequestWithWhatTheyThrewNestedInTheError) {
  Session session = open([](const Feed& inputs) {
    if (only_number(inputs.at("a")) > 1) throw std::range_error("too hot");
    return Feed{{"t", inputs.at("a")}};
  });
  std::future<Results> failing = session.submit(request(2));
  EXPECT_EQ(only_number(session.submit(request(0.5)).get().front()), -0.5);
  try {
    failing.get();
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "the runner of model.00002_npu.onnx failed: too hot");
    EXPECT_THROW(std::rethrow_if_nested(error), std::range_error);
  }
}

TEST_F(Runners, MustNotBeEmpty) {
  expect_error<OptionError>([&] { open({}); }, "is empty");
}

}  // namespace
}  // namespace skewline
