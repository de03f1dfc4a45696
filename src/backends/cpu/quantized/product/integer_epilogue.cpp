#include "backends/cpu/quantized/product/integer_epilogue.h"

#include <algorithm>
#include <cstring>

#include "ops/fused.h"

namespace skewline::cpu {
namespace {

template <class T>
std::array<T, kStripColumns> spread(const PerColumn<T>& given, int64_t column, int64_t count, T absent) {
  std::array<T, kStripColumns> values;
  if (given.values && !given.is_single && count == kStripColumns) {
    std::copy_n(given.values + column, kStripColumns, values.data());
    return values;
  }
  values.fill(given.values && given.is_single ? *given.values : absent);
  if (given.values && !given.is_single) std::copy_n(given.values + column, count, values.data());
  return values;
}

/// What makes a zero point of this type one of uint8, by exclusive or, and by how much that raises it.
uint8_t sign_flip(DType weight_type) { return weight_type == DType::Int8 ? 0x80 : 0; }

}  // namespace

bool IntegerEpilogue::has_weight_zeros(int32_t shift) const {
  if (!weight_zeros.values) return shift != 0;
  const uint8_t flip = sign_flip(weight_type);
  const std::span zeros(weight_zeros.values, weight_zeros.is_single ? 1 : columns);
  // They are all equal if each equals the next.
  return (zeros[0] ^ flip) - flip != shift ||
         std::memcmp(zeros.data(), zeros.data() + 1, zeros.size() - 1) != 0;
}

IntegerEpilogue::Strip IntegerEpilogue::strip(int64_t column, int64_t count, const int32_t* column_sums,
                                              int64_t depth, int32_t shift) const {
  Strip strip{column,
              count,
              spread(integer_bias, column, count, 0),
              {},
              spread(weight_scales, column, count, 1.0F),
              spread(bias, column, count, 0.0F)};
  const auto zeros = spread<uint8_t>(weight_zeros, column, count, 0);
  const uint8_t flip = sign_flip(weight_type);
  const float divisor = grid ? grid->scale : 1;
  const float scale = data_scale;
  const uint32_t code_of_zero = data_zero;
  // Without signs, since sums may wrap around. The copy lets the compiler make vector code.
  std::array<uint32_t, kStripColumns> totals;
  std::memcpy(totals.data(), column_sums, sizeof(totals));
  for (size_t index = 0; index < kStripColumns; ++index) {
    const int32_t zero = (zeros[index] ^ flip) - flip - shift;
    strip.weight_zeros[index] = zero;
    const uint32_t excess = totals[index] - static_cast<uint32_t>(depth) * zero;
    strip.initial[index] = static_cast<int32_t>(strip.initial[index] - code_of_zero * excess);
    strip.factors[index] = scale * strip.factors[index] / divisor;
    strip.offsets[index] /= divisor;
  }
  return strip;
}

void IntegerEpilogue::store(const Strip& strip, const int32_t* sums, int64_t row, int64_t rows) const {
  const int64_t offset = row * columns + strip.column;
  const SumStrip block{sums, rows, strip.columns, strip.factors.data(), strip.offsets.data(), columns};
  if (!weight_scales.values) {
    for (int64_t index = 0; index < rows; ++index) {
      std::copy_n(sums + index * kStripColumns, strip.columns,
                  reinterpret_cast<int32_t*>(result) + offset + index * columns);
    }
  } else if (sum && grid) {
    store_added_codes(block, grid->range, *sum, addend + offset, reinterpret_cast<uint8_t*>(result) + offset);
  } else if (grid) {
    store_codes(block, grid->range, reinterpret_cast<uint8_t*>(result) + offset);
  } else {
    float* reals = reinterpret_cast<float*>(result) + offset;
    store_reals(block, rest ? rest->finish(*frame, offset, strip.column) : Finish(), reals);
    if (rest) rest->complete(*frame, offset, rows, strip.columns, columns, reals);
  }
}

ProductForm::ProductForm(Node& node) {
  const std::vector<Node*> members = members_of(node);
  product = members.front();
  rest.assign(members.begin() + 1, members.end());
  result = members.back()->output();
  if (const Node& last = *members.back(); last.is(kQuantizedAdd))
    addend = last.input(last.input(0) == product->output() ? 1 : 0);
}

EpiloguePlan::EpiloguePlan(const ProductForm& form, const Shapes& shapes)
    : result_(shapes.slot(form.result)),
      addend_(shapes.slot(form.addend)),
      fixed_{.weight_type = form.weights()->dtype,
             .columns = shapes.sizes(form.result).back(),
             .grid = Grid::read(form.product->attributes, "y_")} {
  for (size_t slot = 0; slot < ProductSlot::kCount; ++slot) {
    const Value* operand = form.product->input(slot);
    operands_.push_back({shapes.slot(operand), operand && shapes.count(operand) == 1});
  }
  if (form.addend)
    fixed_.sum = code_sum(form.rest.back()->attributes, form.rest.back()->input(0) == form.addend ? 1 : 0);
  else if (!form.rest.empty())
    rest_.emplace(form.rest, form.product->output(), nullptr, shapes);
}

IntegerEpilogue EpiloguePlan::bind(const Frame& frame) const {
  const auto read = [&]<class T>(size_t slot, PerColumn<T>& into) {
    into = {frame.read<T>(operands_[slot].slot), operands_[slot].is_single};
  };
  IntegerEpilogue epilogue = fixed_;
  if (const auto* zero = frame.read<uint8_t>(operands_[ProductSlot::kDataZero].slot))
    epilogue.data_zero = *zero;
  if (const auto* scale = frame.read<float>(operands_[ProductSlot::kDataScale].slot))
    epilogue.data_scale = *scale;
  read(ProductSlot::kWeightZero, epilogue.weight_zeros);
  read(ProductSlot::kWeightScale, epilogue.weight_scales);
  read(ProductSlot::kIntegerBias, epilogue.integer_bias);
  read(ProductSlot::kBias, epilogue.bias);
  epilogue.result = frame.write(result_);
  epilogue.addend = frame.read<uint8_t>(addend_);
  epilogue.rest = rest_ ? &*rest_ : nullptr;
  epilogue.frame = &frame;
  return epilogue;
}

}  // namespace skewline::cpu
