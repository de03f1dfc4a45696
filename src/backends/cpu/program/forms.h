#pragma once

#include <deque>
#include <map>
#include <vector>

#include "backends/cpu/program/kernel_sequence.h"

namespace skewline::cpu {

/// What is known of each value while a sequence is specialized. Activations of one type, shape and strides
/// have the same form, and a static value has a form of its own.
class Forms {
 public:
  static constexpr int kNone = -1;

  explicit Forms(const KernelSequence& sequence)
      : of(sequence.constants.size(), kNone), sequence_(sequence) {}

  /// Without `strides` it is dense. They must be canonical.
  int shaped(DType dtype, const Sizes& sizes, Sizes strides = {});
  int holding(const Tensor& tensor) { return add(Facts::of(tensor), {}); }

  const Facts& facts(ValueId id) const {
    return of[id] == kNone ? *sequence_.constants[id] : forms_[of[id]].facts;
  }
  Sizes sizes(ValueId id) const { return facts(id).sizes().value(); }
  Sizes strides(ValueId id) const { return is_dense(id) ? dense_strides(sizes(id)) : forms_[of[id]].strides; }
  bool exists(ValueId id) const { return of[id] != kNone || sequence_.constants[id]; }
  bool is_static(ValueId id) const { return static_cast<bool>(facts(id).tensor); }
  bool is_dense(ValueId id) const { return of[id] == kNone || forms_[of[id]].strides.empty(); }
  /// These two are for a value that is no constant. The bytes reach from its first element to its last.
  int64_t count(ValueId id) const { return forms_[of[id]].count; }
  size_t bytes(ValueId id) const { return forms_[of[id]].bytes; }

  /// Without the results. `values` are by slot.
  Shapes shapes_of(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                   Device& device) const;

  /// By value. A constant has none, since its routine says all that matters of it.
  std::vector<int> of;

 private:
  struct Form {
    Facts facts;
    Sizes strides;
    int64_t count;
    size_t bytes;
  };

  int add(Facts facts, Sizes strides);

  const KernelSequence& sequence_;
  std::deque<Form> forms_;
  std::map<std::tuple<DType, Sizes, Sizes>, int> by_shape_;
};

}  // namespace skewline::cpu
