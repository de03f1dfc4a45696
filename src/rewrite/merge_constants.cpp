#include "rewrite/merge_constants.h"

#include <unordered_map>

#include "base/mapped_file.h"
#include "ir/elements.h"
#include "ir/tensor_storage.h"

namespace skewline {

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
      const auto twin = std::find_if(
          first, end, [&](const auto& entry) { return identical(entry.second->tensor, constant->tensor); });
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
