#include "formats/arrays/npy.h"

#include <array>
#include <cstring>

#include "base/memory.h"
#include "base/text.h"
#include "base/unicode.h"
#include "ir/dtype.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

constexpr std::array<std::pair<std::string_view, DType>, 14> kTypeCodes{{
    {"f2", DType::Float16},
    {"f4", DType::Float32},
    {"f8", DType::Float64},
    {"i1", DType::Int8},
    {"i2", DType::Int16},
    {"i4", DType::Int32},
    {"i8", DType::Int64},
    {"u1", DType::UInt8},
    {"u2", DType::UInt16},
    {"u4", DType::UInt32},
    {"u8", DType::UInt64},
    {"b1", DType::Bool},
    {"c8", DType::Complex64},
    {"c16", DType::Complex128},
}};

/// What follows `key` in the header's dictionary.
std::string_view value_after(std::string_view dictionary, std::string_view key) {
  const size_t start = dictionary.find_first_not_of(' ', dictionary.find(':', dictionary.find(key)) + 1);
  if (dictionary.find(key) == std::string_view::npos || start == std::string_view::npos)
    fail("its header has no {}", key);
  return dictionary.substr(start);
}

void parse_type(std::string_view value, NpyHeader& header) {
  const std::string_view description = value.substr(1, value.find(value[0], 1) - 1);
  if (value[0] == '[' || description.size() < 2) fail("it is a structured array, not a tensor");
  const std::string_view code = description.substr(1);
  header.kind = code[0];
  if (header.kind == 'O') fail("it holds pickled Python objects, not a tensor");
  size_t unit = 1;
  if (header.kind == 'U' || header.kind == 'S') {
    const int64_t length = parse_integer(code.substr(1), "its string length");
    if (length < 1 || length > INT32_MAX) fail("its string length is {}", length);
    header.dtype = DType::String;
    unit = header.kind == 'U' ? sizeof(char32_t) : 1;
    header.item_size = length * unit;
  } else {
    const auto* known = std::ranges::find(kTypeCodes, code, &std::pair<std::string_view, DType>::first);
    if (known == kTypeCodes.end()) fail("its element type '{}' is none of ONNX's", description);
    header.dtype = known->second;
    header.item_size = element_size(header.dtype);
    unit = header.kind == 'c' ? header.item_size / 2 : header.item_size;
  }
  if (description[0] == '>') header.swapped_unit = unit;
}

NpyHeader parse_header(std::string_view dictionary) {
  NpyHeader header;
  parse_type(value_after(dictionary, "descr"), header);
  header.fortran_order = value_after(dictionary, "fortran_order").starts_with("True");
  const std::string_view shape = value_after(dictionary, "shape");
  for (const std::string& size : split_list(shape.substr(1, shape.find(')') - 1), ',')) {
    if (!size.empty()) header.shape.push_back(parse_integer(size, "its shape"));
  }
  return header;
}

/// A copy in row-major order and little-endian.
std::shared_ptr<Buffer> normalize(const NpyHeader& header, std::span<const std::byte> source) {
  auto copy = std::make_shared<Buffer>(source.size());
  const size_t count = source.size() / header.item_size;
  for (size_t item = 0; item < count; ++item) {
    size_t target = item;
    if (header.fortran_order) {
      target = 0;
      size_t rest = item;
      for (const int64_t size : header.shape) {
        target = target * size + rest % size;
        rest /= size;
      }
    }
    std::memcpy(copy->data() + target * header.item_size, &source[item * header.item_size], header.item_size);
  }
  for (size_t start = 0; start < source.size(); start += header.swapped_unit) {
    std::reverse(copy->data() + start, copy->data() + start + header.swapped_unit);
  }
  return copy;
}

/// Each string is padded with zeros to the same length.
template <class Char>
Tensor decode_strings(const NpyHeader& header, std::span<const std::byte> source) {
  std::vector<std::string> strings;
  for (size_t start = 0; start < source.size(); start += header.item_size) {
    std::basic_string<Char> letters(header.item_size / sizeof(Char), 0);
    std::memcpy(letters.data(), &source[start], header.item_size);
    letters.erase(letters.find_last_not_of(Char{0}) + 1);
    if constexpr (std::is_same_v<Char, char>)
      strings.push_back(std::move(letters));
    else
      strings.push_back(encode_utf8(letters));
  }
  return Tensor::of_strings(header.shape, std::move(strings));
}

std::pair<std::string, Tensor> encode_strings(const Tensor& tensor) {
  std::vector<std::u32string> strings;
  size_t longest = 1;
  for (const std::string& element : tensor.strings()) {
    if (element.ends_with('\0')) fail("it holds a string that ends in a NUL, which NumPy takes for padding");
    longest = std::max(longest, strings.emplace_back(decode_utf8(element)).size());
  }
  std::vector<uint32_t> letters(strings.size() * longest);
  for (size_t i = 0; i < strings.size(); ++i) std::ranges::copy(strings[i], &letters[i * longest]);
  return {text("U{}", longest), Tensor::of<uint32_t>({std::ssize(letters)}, letters)};
}

std::string header_of(const std::string& code, bool has_byte_order, const Sizes& shape) {
  std::string dictionary = text("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                has_byte_order ? '<' : '|', code, join(shape), shape.size() == 1 ? "," : "");
  // Version 1.0: the magic, two bytes of version and two of length. The elements start on a multiple of 64.
  const size_t prefix = kMagic.size() + 4;
  dictionary.resize(round_up<size_t>(prefix + dictionary.size() + 1, 64) - prefix, ' ');
  dictionary.back() = '\n';
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(dictionary.size()),
                                               static_cast<char>(dictionary.size() >> 8)};
  return std::string(kMagic).append(version_and_length.data(), 4) + dictionary;
}

}  // namespace

NpyHeader read_npy_header(FunctionRef<void(std::span<std::byte>)> read, size_t size) {
  constexpr size_t kLongestHeader = size_t{1} << 20;
  const auto take = [&](size_t count) {
    if (count > std::min(size, kLongestHeader) || count == 0) fail("it is truncated in its header");
    size -= count;
    std::string bytes(count, 0);
    read(std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
  if (size < kMagic.size() + 6 || take(kMagic.size()) != kMagic) fail("it is not a NumPy array");
  const std::string length = take(take(2).front() == 1 ? 2 : 4);
  size_t header_size = 0;
  std::memcpy(&header_size, length.data(), length.size());
  NpyHeader header = parse_header(take(header_size));
  if (static_cast<size_t>(element_count(header.shape)) > size / header.item_size)
    fail("it is truncated: shape [{}] needs more than its {} bytes", join(header.shape), size);
  return header;
}

Tensor decode_elements(const NpyHeader& header, std::shared_ptr<const Buffer> elements) {
  if (header.fortran_order || header.swapped_unit > 1)
    elements = normalize(header, {elements->data(), elements->size()});
  const std::span<const std::byte> source(elements->data(), elements->size());
  if (header.kind == 'U') return decode_strings<char32_t>(header, source);
  if (header.kind == 'S') return decode_strings<char>(header, source);
  return Tensor::view(header.dtype, header.shape, source.data(), std::move(elements));
}

std::string npy_header(DType dtype, const Sizes& shape) {
  const auto* known = std::ranges::find(kTypeCodes, dtype, &std::pair<std::string_view, DType>::second);
  if (known == kTypeCodes.end()) fail("NumPy's files have no element type for {}", name_of(dtype));
  return header_of(std::string(known->first), element_size(dtype) > 1, shape);
}

EncodedNpy encode_npy(const Tensor& tensor) {
  if (tensor.dtype() != DType::String) return {npy_header(tensor.dtype(), tensor.shape()), tensor};
  auto [code, letters] = encode_strings(tensor);
  return {header_of(code, true, tensor.shape()), std::move(letters)};
}

}  // namespace skewline
