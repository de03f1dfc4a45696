#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/cpu/program/kernel_sequence.h"

namespace skewline::cpu {

/// What is known of a value while a sequence is specialized.
struct Form {
  /// Without strides it is dense.
  Form(Facts known, Sizes given_strides);

  Facts facts;
  Sizes strides;
  int64_t count;
  /// From its first element to its last.
  size_t bytes;
};

/// Numbers forms. Activations of one type, shape and strides have the same, as do equal static values.
class FormTable {
 public:
  /// The strides must be canonical.
  int shaped(DType dtype, const Sizes& sizes, Sizes strides);
  int holding(const Tensor& tensor);

  const Form& operator[](int form) const { return forms_[form]; }
  size_t size() const { return forms_.size(); }

 private:
  void start_key(DType dtype, const Sizes& sizes, bool is_static);
  int number_for_key(FunctionRef<Form()> make);

  std::deque<Form> forms_;
  std::unordered_map<std::string, int> numbers_;
  std::string key_;
};

/// The form of each value of a sequence. A static value that is too large for the table has one of its own.
class Forms {
 public:
  static constexpr int kNone = -1;

  Forms(const KernelSequence& sequence, FormTable& table)
      : of(sequence.constants.size(), kNone), sequence_(sequence), table_(table) {}

  const KernelSequence& sequence() const { return sequence_; }

  int shaped(DType dtype, const Sizes& sizes, Sizes strides = {}) {
    return table_.shaped(dtype, sizes, std::move(strides));
  }
  int holding(const Tensor& tensor);
  bool is_in_table(ValueId id) const { return of[id] >= kNone; }

  const Facts& facts(ValueId id) const {
    return of[id] == kNone ? *sequence_.constants[id] : form_of(id).facts;
  }
  Sizes sizes(ValueId id) const { return facts(id).sizes().value(); }
  Sizes strides(ValueId id) const { return is_dense(id) ? dense_strides(sizes(id)) : form_of(id).strides; }
  bool exists(ValueId id) const { return of[id] != kNone || sequence_.constants[id]; }
  bool is_static(ValueId id) const { return static_cast<bool>(facts(id).tensor); }
  bool is_dense(ValueId id) const { return of[id] == kNone || form_of(id).strides.empty(); }
  /// These two are for a value that is no constant.
  int64_t count(ValueId id) const { return form_of(id).count; }
  size_t bytes(ValueId id) const { return form_of(id).bytes; }

  /// Without the results. `values` are by slot.
  Shapes shapes_of(const KernelSequence::Instruction& instruction, std::span<const ValueId> values,
                   Device& device) const;

  /// By value. A constant has none, since its routine says all that matters of it.
  std::vector<int> of;

 private:
  const Form& form_of(ValueId id) const {
    return is_in_table(id) ? table_[of[id]] : own_[kNone - 1 - of[id]];
  }

  const KernelSequence& sequence_;
  FormTable& table_;
  /// Their numbers count down from kNone.
  std::deque<Form> own_;
};

}  // namespace skewline::cpu
