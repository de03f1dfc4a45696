#include "backends/cpu/program/buffer_pool.h"

#include <gtest/gtest.h>

#include <set>

namespace skewline::cpu {
namespace {

TEST(BufferPool, ResultsThatWereHeldTogetherComeBack) {
  // The allocator maps so large a block anew each time, which would wipe its mark.
  const Sizes sizes{10'000'000};
  BufferPool pool;
  pool.take_result(0, DType::Int32, sizes);
  const auto take_several = [&] {
    std::vector<Tensor> held(BufferPool::kSpareResults);
    for (Tensor& result : held) result = pool.take_result(0, DType::Int32, sizes);
    return held;
  };
  std::set<int32_t> written;
  for (Tensor& result : take_several()) {
    result.mutable_data<int32_t>()[0] = static_cast<int32_t>(written.size()) + 1;
    written.insert(result.data<int32_t>()[0]);
  }
  std::set<int32_t> found;
  for (const Tensor& result : take_several()) found.insert(result.data<int32_t>()[0]);
  EXPECT_EQ(found, written);
}

}  // namespace
}  // namespace skewline::cpu
