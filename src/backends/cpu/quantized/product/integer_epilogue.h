#pragma once

#include "backends/cpu/elementwise/epilogue.h"
#include "backends/cpu/quantized/grid.h"
#include "backends/cpu/vector/integer/integer_tiles.h"
#include "ops/quantized.h"

namespace skewline::cpu {

/// A quantized product, with the float chain or the kQuantizedAdd that is fused after it.
inline constexpr std::string_view kQuantizedProductKind = "quantized product";

/// A value for each column, one for all of them, or none.
template <class T>
struct PerColumn {
  const T* values = nullptr;
  bool is_single = false;
};

/// All that happens to the sums of an integer product, during one request. See kQuantizedMatMul.
struct IntegerEpilogue {
  /// What the columns of one strip need.
  struct Strip {
    int64_t column;
    int64_t columns;
    alignas(kCacheLine) std::array<int32_t, kStripColumns> initial;
    /// Of the packed weights.
    std::array<int32_t, kStripColumns> weight_zeros;
    std::array<float, kStripColumns> factors;
    std::array<float, kStripColumns> offsets;
  };

  /// Whether a zero point differs from the shift of the packed weights, so that the rows' sums are needed.
  bool has_weight_zeros(int32_t shift) const;
  Strip strip(int64_t column, int64_t count, const int32_t* column_sums, int64_t depth, int32_t shift) const;
  void store(const Strip& strip, const int32_t* sums, int64_t row, int64_t rows) const;

  uint8_t data_zero = 0;
  float data_scale = 1;
  DType weight_type = DType::Int8;
  PerColumn<uint8_t> weight_zeros{};
  PerColumn<float> weight_scales{};
  PerColumn<int32_t> integer_bias{};
  PerColumn<float> bias{};

  std::byte* result = nullptr;
  int64_t columns = 0;
  /// For a result of codes, which may then be added to others.
  std::optional<Grid> grid{};
  std::optional<CodeSum> sum{};
  const uint8_t* addend = nullptr;
  /// For a result of real numbers.
  const Epilogue* rest = nullptr;
  const Frame* frame = nullptr;
};

/// The members of a quantized product, fused or not.
struct ProductForm {
  explicit ProductForm(Node& node);

  const Value* data() const { return product->input(0); }
  const Value* weights() const { return product->input(1); }
  const Value* weight_zeros() const { return product->input(ProductSlot::kWeightZero); }
  /// The operand whose place the result may take. The data is read long after a result is written.
  const Value* overwritten() const { return addend == data() || addend == weights() ? nullptr : addend; }

  const Node* product;
  std::vector<const Node*> rest;
  const Value* result;
  /// The other operand of a fused kQuantizedAdd.
  const Value* addend = nullptr;
};

/// Knows where the operands of an epilogue are, once the shapes are known.
class EpiloguePlan {
 public:
  EpiloguePlan(const ProductForm& form, const Shapes& shapes);

  IntegerEpilogue bind(const Frame& frame) const;

 private:
  struct Operand {
    Slot slot;
    bool is_single;
  };

  std::vector<Operand> operands_;
  Slot result_;
  Slot addend_;
  IntegerEpilogue fixed_;
  std::optional<Epilogue> rest_;
};

}  // namespace skewline::cpu
