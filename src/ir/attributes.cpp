#include "ir/attributes.h"

#include <bit>

#include "ir/elements.h"

namespace skewline {
namespace {

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
bool same(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }
bool same(const Tensor& a, const Tensor& b) { return identical(a, b); }
bool same(const std::vector<float>& a, const std::vector<float>& b) {
  return std::ranges::equal(a, b, [](float x, float y) { return same(x, y); });
}

size_t hash_of(int64_t value) { return static_cast<size_t>(value); }
size_t hash_of(float value) { return std::bit_cast<uint32_t>(value); }
size_t hash_of(const std::string& value) { return std::hash<std::string>{}(value); }
size_t hash_of(const Tensor& value) { return fingerprint(value); }
size_t hash_of(const AttributeReference& value) { return hash_of(value.name); }
size_t hash_of(const EncodedAttribute& value) { return hash_of(value.bytes); }

template <class T>
size_t hash_of(const std::vector<T>& values) {
  size_t hash = values.size();
  for (const T& value : values) hash = hash * 1000003 + hash_of(value);
  return hash;
}

}  // namespace

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(items_, name, &Attribute::name);
  return found == items_.end() ? nullptr : &*found;
}

void Attributes::set(std::string_view name, AttributeValue value) {
  const auto found = std::ranges::find(items_, name, &Attribute::name);
  if (found == items_.end())
    items_.push_back({std::string(name), std::move(value)});
  else
    found->value = std::move(value);
}

void Attributes::erase(std::string_view name) {
  std::erase_if(items_, [&](const Attribute& attribute) { return attribute.name == name; });
}

bool Attributes::operator==(const Attributes& other) const {
  return items_.size() == other.items_.size() && std::ranges::all_of(items_, [&](const Attribute& mine) {
           return std::visit(
               [&]<class T>(const T& value) {
                 const T* theirs = other.find<T>(mine.name);
                 return theirs && same(value, *theirs);
               },
               mine.value);
         });
}

size_t Attributes::hash() const {
  size_t hash = 0;
  for (const Attribute& attribute : items_) {
    hash +=
        (hash_of(attribute.name) | 1) * std::visit([](const auto& v) { return hash_of(v); }, attribute.value);
  }
  return hash;
}

}  // namespace skewline
