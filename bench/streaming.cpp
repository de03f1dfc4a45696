// What a request costs the runtime itself, and whether memory stays flat.

#include <fmt/format.h>
#include <sys/resource.h>

#include "formats/onnx/onnx.h"
#include "skewline/session.h"
#include "timing.h"

namespace skewline::bench {
namespace {

double peak_mib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

void stream_through(int stages) {
  constexpr int kRequests = 1'000'000;
  const Module model = parse_onnx_text(R"(<ir_version: 10, opset_import: ["": 21]>
      g (float[8] x) => (float[8] y) { a = Softmax(x)  b = Softmax(a)  c = Softmax(b)  y = Softmax(c) })");
  Session session(ModelBytes{encode_onnx(model)}, {.stages = stages, .replicas = 1});
  const Feed feed{{"x", Tensor::of<float>({8}, {1, -2, 3, -4, 5, -6, 7, -8})}};
  int sent = 0;
  int received = 0;
  double early_peak = 0;
  const double seconds = seconds_of([&] {
    session.map(
        [&] { return sent++ < kRequests ? std::optional(feed) : std::nullopt; },
        [&](const Results&) { early_peak = ++received == kRequests / 100 ? peak_mib() : early_peak; });
  });
  fmt::print(
      "{} stages: {:.2f} us a request and stage; peak of {:.1f} MiB after 10,000 requests, and {:.1f} after "
      "1,000,000\n",
      stages, seconds / kRequests / stages * 1e6, early_peak, peak_mib());
}

}  // namespace
}  // namespace skewline::bench

int main() try {
  for (const int stages : {1, 2, 4}) skewline::bench::stream_through(stages);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
