#include "skewline/session.h"

#include <thread>

#include "support.h"

namespace skewline {
namespace {

ModelBytes two_layers() {
  return {encode_onnx(parse_unchecked(R"(
    g (float[N, 2] x) => (float[N, 1] y) <float[2, 2] v = {1, -2, 3, 4}, float[2, 1] w = {5, -6}> {
      p = MatMul (x, v)  r = Relu (p)  y = MatMul (r, w)
    })"))};
}

float expected(float a, float b) { return 5 * std::max(a + 3 * b, 0.0F) - 6 * std::max(4 * b - 2 * a, 0.0F); }

Feed rows_of(int64_t count) {
  std::vector<float> values(2 * count);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 7) - 2.5F;
  return {{"x", Tensor::of({count, 2}, values)}};
}

void expect_results(const Results& results, int64_t count) {
  const Feed feed = rows_of(count);
  const std::span<const float> x = feed.at("x").tensor().data<float>();
  ASSERT_EQ(results[0].tensor().shape(), (Sizes{count, 1}));
  for (int64_t row = 0; row < count; ++row)
    EXPECT_FLOAT_EQ(results[0].tensor().data<float>()[row], expected(x[2 * row], x[2 * row + 1]));
}

TEST(Session, StreamsChangingShapesThroughAnyNumberOfStages) {
  for (const BackendChoice backend : {BackendChoice::Native, BackendChoice::Ort}) {
    for (const int stages : {1, 2, 3}) {
      Session session(two_layers(), {.stages = stages, .threads = 2, .backend = backend});
      int64_t sent = 0;
      int64_t received = 0;
      session.map([&] { return sent < 30 ? std::optional(rows_of(sent++)) : std::nullopt; },
                  [&](const Results& results) { expect_results(results, received++); });
      EXPECT_EQ(received, 30);
    }
  }
}

TEST(Session, SaysWhatItExpectedAndStaysUsable) {
  Session session(two_layers());
  expect_error<InputError>([&] { session.run({{"x", Tensor::of<float>({1, 3}, {1, 2, 3})}}); },
                           "input 'x': expected float32[N, 2], but got float32[1, 3]");
  expect_results(session.submit(rows_of(4)).get(), 4);
}

TEST(Session, ManyThreadsShareReplicasAndStagesUntilItCloses) {
  const Module model =
      parse("g (float[2] x) => (float[2] y) { a = Neg(x)  b = Softmax(a)  c = ReduceMax(x)  y = Add(b, c) }");
  for (const SessionOptions& options :
       {SessionOptions{.threads = 2}, SessionOptions{.stages = 2, .threads = 4, .replicas = 2}}) {
    Session session(ModelBytes{encode_onnx(model)}, options);
    std::atomic<int> served = 0;
    const auto call = [&](float level) {
      const Feed feed{{"x", Tensor::of<float>({2}, {level, level})}};
      const auto call_for_ever = [&] {
        for (;; ++served) {
          const Results results = served % 2 == 0 ? session.run(feed) : session.submit(feed).get();
          EXPECT_FLOAT_EQ(results[0].tensor().data<float>()[1], level + 0.5F);
        }
      };
      expect_error(call_for_ever, "was closed");
    };
    const std::array callers{std::jthread(call, -3.0F), std::jthread(call, 1.0F), std::jthread(call, 8.0F)};
    while (served < 300) std::this_thread::yield();
    session.close();
  }
}

}  // namespace
}  // namespace skewline
