#pragma once

#include <string_view>
#include <unordered_map>
#include <utility>

#include "ir/graph.h"

namespace skewline {

/// The domain of the operators that ONNX Runtime's exporters and optimizers write.
inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// Holds one entry for each operator, which it knows by domain and type. The names must outlive the table.
template <class Entry>
class OperatorTable {
 public:
  /// The domain is empty for ONNX's own operators and for the internal ones.
  void add(std::string_view domain, std::string_view type, Entry entry) {
    entries_.emplace(Name{domain, type}, std::move(entry));
  }

  const Entry* find(std::string_view domain, std::string_view type) const {
    const auto found = entries_.find({domain, type});
    return found == entries_.end() ? nullptr : &found->second;
  }

  /// An opaque node has no entry, whatever its name.
  const Entry* find(const Operator& op) const { return op.opaque ? nullptr : find(op.domain, op.type); }

  /// These visit each pair of a domain and a type, with its entry, in no particular order.
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  using Name = std::pair<std::string_view, std::string_view>;
  struct HashOfType {
    size_t operator()(const Name& name) const { return std::hash<std::string_view>{}(name.second); }
  };

  std::unordered_map<Name, Entry, HashOfType> entries_;
};

}  // namespace skewline
