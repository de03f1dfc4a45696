#include "rewrite/merge_constants.h"

#include <unordered_map>

#include "base/mapped_file.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ir/tensor_storage.h"

namespace skewline {

bool can_merge(const Value& a, const Value& b) {
  const bool may_be_weight = is_float(a.dtype) && a.rank() > 0;
  return (!may_be_weight || a.is_initializer == b.is_initializer) && identical(a.tensor, b.tensor);
}

int64_t merge_equal_constants(Graph& graph) {
  int64_t merged = 0;
  PageTrail trail;
  graph.for_each_graph([&](Graph& scope) {
    std::unordered_multimap<size_t, Value*> kept;
    for (Value* constant : scope.constants()) {
      // Comparing recipes would compute them all a second time.
      if (TensorStorage::recipe_steps(constant->tensor) > 0) continue;
      const size_t hash = fingerprint(constant->tensor);
      trail.pass(TensorStorage::file(constant->tensor), constant->tensor.byte_size());
      const auto [first, end] = kept.equal_range(hash);
      const auto twin =
          std::find_if(first, end, [&](const auto& entry) { return can_merge(*entry.second, *constant); });
      if (twin == end) {
        kept.emplace(hash, constant);
        continue;
      }
      TensorStorage::release_pages(constant->tensor);
      TensorStorage::release_pages(twin->second->tensor);
      constant->replace_uses_with(twin->second);
      ++merged;
    }
    scope.drop_unused_constants();
  });
  return merged;
}

}  // namespace skewline
