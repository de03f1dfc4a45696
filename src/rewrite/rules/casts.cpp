#include "ir/dtype.h"
#include "rewrite/rules.h"

namespace skewline {
namespace {

/// The bits of an integer's magnitude, or of a float's significand.
int precision_of(DType type) {
  switch (type) {
    case DType::Bool:
      return 1;
    case DType::BFloat16:
      return 8;
    case DType::Float16:
      return 11;
    case DType::Float32:
      return 24;
    case DType::Float64:
      return 53;
    default:
      return bit_width(type) - (is_signed_integer(type) ? 1 : 0);
  }
}

bool is_ordinary(DType type) { return is_float(type) || is_integer(type) || type == DType::Bool; }

/// Whether every value of one type is a value of the other.
bool holds_all_of(DType wide, DType narrow) {
  if (!is_ordinary(wide) || !is_ordinary(narrow) || precision_of(wide) < precision_of(narrow)) return false;
  if (is_float(narrow)) return is_float(wide) && bit_width(wide) > bit_width(narrow);
  return !is_signed_integer(narrow) || !is_unsigned_integer(wide);
}

Rule merge_casts() {
  const Var x{"x"}, wide{"wide"};
  return Rule("merge-casts", "A Cast that loses nothing is not needed before another")
      .match(op("Cast", {op("Cast", {x}).as(wide)}))
      .even_if_shared()
      .replace([=](const Match& m, Builder& b) -> Replacement {
        const DType from = m[x]->dtype;
        const DType to = b.root().output()->dtype;
        // An integer wraps into a narrower one, but a float that does not fit is undefined.
        const bool changes_overflow = is_integer(from) && is_float(m[wide]->dtype) && is_integer(to) &&
                                      from != to && !holds_all_of(to, from);
        return is_ordinary(to) && holds_all_of(m[wide]->dtype, from) && !changes_overflow
                   ? b.like(b.root(), {m[x]})
                   : nullptr;
      });
}

Rule resolve_cast_like() {
  return Rule("resolve-cast-like", "A CastLike of a known type is a Cast")
      .on({"CastLike"})
      .replace([](Node& node, Builder& b) -> Replacement {
        if (!node.input(1)->is_tensor()) return {};
        Attributes attributes = node.attributes;
        attributes.set("to", static_cast<int64_t>(node.input(1)->dtype));
        return b.op("Cast", {node.input(0)}, std::move(attributes));
      });
}

}  // namespace

RuleSet cast_rules() { return {merge_casts(), resolve_cast_like()}; }

}  // namespace skewline
