#include "autodiff/globs.h"

#include <fnmatch.h>

#include "base/text.h"
#include "ops/op_info.h"

namespace skewline::train {
namespace {

/// PyTorch's tracing exporter writes /layer1/layer1.0/conv1/Conv for the module layer1.0.conv1.
std::string dotted_path(const std::string& name) {
  std::vector<std::string> parts;
  for (std::string& part : split_list(name, '/')) {
    if (!parts.empty() && part.starts_with(parts.back() + ".")) parts.pop_back();
    if (!part.empty()) parts.push_back(std::move(part));
  }
  return join(parts, {}, ".");
}

/// Its dynamo exporter lists the modules in the node's metadata, as ['', 'encoder', 'encoder.fc', 'linear'].
/// Protobuf's encoding holds a string as it is.
std::string innermost_module(const Node& node) {
  const std::string_view notes = node.unparsed;
  const size_t begin = notes.find("['", notes.find("pkg.torch.onnx.name_scopes"));
  const size_t end = notes.find("']", begin);
  if (end == std::string_view::npos) return {};
  const std::vector<std::string> pieces = split_list(notes.substr(begin, end - begin), '\'');
  return pieces.size() < 3 ? "" : pieces.end()[-3];
}

}  // namespace

bool matches(const std::string& glob, const std::string& name) {
  return glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

std::vector<std::string> names_of(const Node& node) {
  if (const std::string module = innermost_module(node); !module.empty())
    return {node.name, module + "." + node.type};
  return node.name.empty() ? std::vector<std::string>() : std::vector{node.name, dotted_path(node.name)};
}

bool passes_on_weight(const Node& node) {
  return node.is("Transpose") || node.is("Cast") || node.is("Identity") || node.is("DequantizeLinear");
}

std::vector<std::string> names_of_readers(const Value& weight) {
  std::vector<std::string> names;
  for (std::vector<const Value*> open{&weight}; !open.empty();) {
    const Value* value = open.back();
    open.pop_back();
    for (const auto [reader, slot] : value->uses()) {
      std::ranges::move(names_of(*reader), std::back_inserter(names));
      if (slot == 0 && (passes_on_weight(*reader) || has_trait(*reader, Trait::View)))
        open.push_back(reader->output());
    }
  }
  return names;
}

bool Globs::match(const std::vector<std::string>& names) {
  bool has_any = false;
  for (size_t index = 0; index < globs_.size(); ++index) {
    if (std::ranges::any_of(names, [&](const std::string& name) { return matches(globs_[index], name); }))
      has_matched_[index] = has_any = true;
  }
  tried_.insert(tried_.end(), names.begin(), names.end());
  return has_any;
}

bool Globs::name(const std::string& name) {
  tried_.push_back(name);
  for (size_t index = 0; index < globs_.size(); ++index) {
    if (globs_[index] == name) has_matched_[index] = true;
  }
  return std::ranges::count(globs_, name) > 0;
}

void Globs::require_all_matched(std::string_view what) const {
  for (size_t index = 0; index < globs_.size(); ++index) {
    if (!has_matched_[index])
      fail<OptionError>("no {} of the model matches '{}'{}", what, globs_[index],
                        suggest(globs_[index], tried_));
  }
}

}  // namespace skewline::train
