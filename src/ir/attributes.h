#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "skewline/tensor.h"

namespace skewline {

using Ints = std::vector<int64_t>;

/// In a function body: whatever the caller gave for the function's attribute `name`.
struct AttributeReference {
  std::string name;
  int onnx_type = 0;
  bool operator==(const AttributeReference&) const = default;
};

/// A kind of attribute that nothing here looks into, as ONNX encodes it.
struct EncodedAttribute {
  std::string bytes;
  bool operator==(const EncodedAttribute&) const = default;
};

using AttributeValue = std::variant<int64_t, float, std::string, Tensor, Ints, std::vector<float>,
                                    std::vector<std::string>, AttributeReference, EncodedAttribute>;

struct Attribute {
  std::string name;
  AttributeValue value;
  std::string doc{};
};

/// A node's attributes, other than its subgraphs, in the order of the file.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> items) : items_(items) {}

  const Attribute* find(std::string_view name) const;

  /// Null if it is absent, or of another kind.
  template <class T>
  const T* find(std::string_view name) const {
    const Attribute* attribute = find(name);
    return attribute ? std::get_if<T>(&attribute->value) : nullptr;
  }

  int64_t integer(std::string_view name, int64_t absent) const { return get(name, absent); }
  float real(std::string_view name, float absent) const { return get(name, absent); }
  std::string string(std::string_view name, std::string absent) const { return get(name, std::move(absent)); }
  Ints integers(std::string_view name, Ints absent = {}) const { return get(name, std::move(absent)); }

  void set(std::string_view name, AttributeValue value);
  void add(Attribute attribute) { items_.push_back(std::move(attribute)); }
  void erase(std::string_view name);

  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }
  bool empty() const { return items_.empty(); }

  /// The same names with identical bits, in any order.
  bool operator==(const Attributes& other) const;
  /// Equal for equal attributes.
  size_t hash() const;

 private:
  template <class T>
  T get(std::string_view name, T absent) const {
    const T* value = find<T>(name);
    return value ? T(*value) : std::move(absent);
  }

  std::vector<Attribute> items_;
};

}  // namespace skewline
