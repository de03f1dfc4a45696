#include "runtime/carried_state.h"

#include "backends/exclusive_copy.h"
#include "base/fail.h"
#include "compiler/signature.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

struct Version {
  explicit Version(const Datum& encoded) : Version(encoded.tensor().data<int64_t>()) {}
  explicit Version(std::span<const int64_t> numbers)
      : own(numbers[0]), base(numbers[1]), committed(numbers[2]) {}

  int64_t own;
  /// The version that the request builds on.
  int64_t base;
  /// The last that was committed when the request began.
  int64_t committed;
};

}  // namespace

void make_exclusive(Datum& datum) {
  if (datum.kind() == Datum::Kind::Tensor && TensorStorage::is_exclusive(datum.tensor())) {
    // What the caller keeps no longer counts against the memory budget.
    TensorStorage::attach(datum.tensor(), nullptr);
  } else {
    datum = exclusive_copy(datum);
  }
}

CarriedState::CarriedState(const std::vector<Port>& ports) {
  for (const Port& port : ports) histories_.push_back({port, {{0, port.fallback ? port.fallback : Datum()}}});
}

Datum CarriedState::next_version() {
  const int64_t base = std::exchange(latest_, ++numbered_);
  return Tensor::of<int64_t>({3}, {latest_, base, committed_});
}

void CarriedState::commit(const Datum& version) { committed_ = Version(version).own; }

void CarriedState::read(size_t carry, const Datum& version, Datum& input) {
  auto& [port, versions] = histories_[carry];
  const Version numbers(version);
  // No request will build on what is older than the last commit, or was given up since this one's base.
  versions.erase(versions.begin(), versions.lower_bound(numbers.committed));
  versions.erase(versions.upper_bound(numbers.base), versions.end());
  if (input.kind() != Datum::Kind::None) return;
  const auto base = versions.find(numbers.base);
  // The request is started again, so no caller sees this.
  if (base == versions.end()) fail("the request that was to leave '{}' has failed", port.name);
  if (base->second.kind() == Datum::Kind::None)
    fail<InputError>(
        "input '{}' is missing: it is carried, but the first request must give its initial value", port.name);
  input = base->second;
}

void CarriedState::write(size_t carry, const Datum& version, const Datum& output) {
  auto& [port, versions] = histories_[carry];
  if (!fits(output, port.declared))
    fail("{} cannot be carried into '{}', which is {}", describe(output), port.name,
         port.declared.to_string());
  versions[Version(version).own] = exclusive_copy(output);
}

}  // namespace skewline
