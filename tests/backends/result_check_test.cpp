#include "backends/result_check.h"

#include "support.h"

namespace skewline {
namespace {

std::vector<Datum> tensors(std::initializer_list<Sizes> shapes, DType dtype = DType::Float32) {
  std::vector<Datum> all;
  for (const Sizes& shape : shapes) all.emplace_back(Tensor(dtype, shape));
  return all;
}

TEST(ResultCheck, HoldsResultsAgainstConstantsNamesAndFormulas) {
  const Module module =
      parse("g (float[N, 3] x) => (float[] y, float[] z) { y = Asinh (x)  z = Concat <axis = 0> (x, x) }");
  const ResultCheck check(*module.graph);
  const std::vector<Datum> inputs = tensors({{2, 3}});
  EXPECT_NO_THROW(check(inputs, tensors({{2, 3}, {4, 3}})));
  EXPECT_THROW(check(inputs, tensors({{2, 4}, {4, 3}})), Error);
  EXPECT_THROW(check(inputs, tensors({{1, 3}, {4, 3}})), Error);
  EXPECT_THROW(check(inputs, tensors({{2, 3}, {5, 3}})), Error);
  EXPECT_THROW(check(inputs, tensors({{2, 3, 1}, {4, 3}})), Error);
  EXPECT_THROW(check(inputs, tensors({{2, 3}, {4, 3}}, DType::Int32)), Error);
}

TEST(ResultCheck, ASizeThatDependsOnDataIsFreeButEqualsItsCopies) {
  const Module module = parse("g (float[5] x) => (int64[] y, int64[] z) { y = NonZero (x)  z = Neg (y) }");
  const ResultCheck check(*module.graph);
  EXPECT_NO_THROW(check(tensors({{5}}), tensors({{1, 2}, {1, 2}}, DType::Int64)));
  EXPECT_THROW(check(tensors({{5}}), tensors({{1, 2}, {1, 3}}, DType::Int64)), Error);
}

}  // namespace
}  // namespace skewline
