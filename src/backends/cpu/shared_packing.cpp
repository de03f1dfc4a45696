#include "backends/cpu/shared_packing.h"

#include <map>
#include <mutex>

#include "backends/cpu/vector/gemm.h"
#include "ir/tensor_storage.h"

namespace skewline::cpu {
namespace {

using Key = std::tuple<const void*, Sizes, std::string, int64_t>;

struct Registry {
  std::mutex mutex;
  std::map<Key, std::weak_ptr<const void>> packings;
};

// Never destroyed, since sessions may outlive other statics.
Registry& registry() {
  static Registry& shared = *new Registry;
  return shared;
}

struct Holder {
  Key key;
  /// While it lives, no other tensor can have its identity.
  Tensor source;
  std::shared_ptr<const void> packed;

  ~Holder() {
    const std::scoped_lock lock(registry().mutex);
    if (const auto found = registry().packings.find(key);
        found != registry().packings.end() && found->second.expired())
      registry().packings.erase(found);
  }
};

}  // namespace

std::shared_ptr<const void> find_or_pack(const Tensor& weights, const std::string& form,
                                         FunctionRef<std::shared_ptr<const void>()> pack) {
  const Key key{TensorStorage::identity(weights), weights.shape(), form, panel_width()};
  {
    const std::scoped_lock lock(registry().mutex);
    if (const auto found = registry().packings.find(key); found != registry().packings.end()) {
      if (std::shared_ptr<const void> packed = found->second.lock()) return packed;
    }
  }
  const auto holder = std::make_shared<Holder>(key, weights, pack());
  if (!holder->packed) return nullptr;
  std::shared_ptr<const void> packed(holder, holder->packed.get());
  const std::scoped_lock lock(registry().mutex);
  registry().packings[key] = packed;
  return packed;
}

}  // namespace skewline::cpu
