#include "distributed/wire_format.h"

#include <cstring>

#include "base/fail.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

enum class Content : uint8_t { Values, Error, ModelError, InputError, OptionError };

class Encoder {
 public:
  void number(int64_t value) { raw(std::as_bytes(std::span(&value, 1))); }

  void words(std::string_view value) {
    number(std::ssize(value));
    bytes += value;
  }

  void data(const std::vector<Datum>& items) {
    number(std::ssize(items));
    for (const Datum& item : items) {
      number(static_cast<int>(item.kind()));
      if (item.kind() == Datum::Kind::Tensor)
        tensor(item.tensor());
      else
        data(item.items());
    }
  }

  std::string bytes;

 private:
  void raw(std::span<const std::byte> more) {
    bytes.append(reinterpret_cast<const char*>(more.data()), more.size());
  }

  void tensor(const Tensor& value) {
    number(static_cast<int>(value.dtype()));
    number(std::ssize(value.shape()));
    for (const int64_t size : value.shape()) number(size);
    if (value.dtype() != DType::String) return raw(value.bytes());
    for (const std::string& element : value.strings()) words(element);
  }
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}

  int64_t number() {
    int64_t value = 0;
    std::memcpy(&value, take(sizeof value), sizeof value);
    return value;
  }

  std::string words() {
    const auto size = static_cast<size_t>(number());
    return {take(size), size};
  }

  std::vector<Datum> data() {
    std::vector<Datum> items(number());
    for (Datum& item : items) {
      const auto kind = static_cast<Datum::Kind>(number());
      if (kind == Datum::Kind::Tensor) {
        item = tensor();
        continue;
      }
      std::vector<Datum> inner = data();
      if (kind == Datum::Kind::Map) item = Datum::map(inner.at(0).tensor(), inner.at(1).tensor());
      if (kind == Datum::Kind::Sequence) item = Datum::sequence(std::move(inner));
    }
    return items;
  }

 private:
  const char* take(size_t size) {
    if (size > rest_.size()) fail("a message from another rank is truncated");
    return std::exchange(rest_, rest_.substr(size)).data();
  }

  Tensor tensor() {
    const auto dtype = static_cast<DType>(number());
    Sizes shape(number());
    for (int64_t& size : shape) size = number();
    const int64_t count = element_count(shape);
    if (dtype != DType::String) return Tensor::view(dtype, shape, take(byte_count(dtype, count))).clone();
    std::vector<std::string> elements(count);
    for (std::string& element : elements) element = words();
    return Tensor::of_strings(shape, std::move(elements));
  }

  std::string_view rest_;
};

std::pair<Content, std::string> describe(const std::exception_ptr& failure) try {
  std::rethrow_exception(failure);
} catch (const ModelError& error) {
  return {Content::ModelError, error.what()};
} catch (const InputError& error) {
  return {Content::InputError, error.what()};
} catch (const OptionError& error) {
  return {Content::OptionError, error.what()};
} catch (const std::exception& error) {
  return {Content::Error, error.what()};
}

}  // namespace

std::string encode_message(const Message& message) {
  Encoder encoder;
  if (message.failure) {
    const auto [content, reason] = describe(message.failure);
    encoder.number(static_cast<int>(content));
    encoder.words(reason);
  } else {
    encoder.number(static_cast<int>(Content::Values));
    encoder.data(message.values);
  }
  return std::move(encoder.bytes);
}

Message decode_message(std::string_view bytes) {
  Decoder decoder(bytes);
  const auto content = static_cast<Content>(decoder.number());
  if (content == Content::Values) return {decoder.data()};
  const std::string reason = decoder.words();
  return {.failure = content == Content::ModelError    ? std::make_exception_ptr(ModelError(reason))
                     : content == Content::InputError  ? std::make_exception_ptr(InputError(reason))
                     : content == Content::OptionError ? std::make_exception_ptr(OptionError(reason))
                                                       : std::make_exception_ptr(Error(reason))};
}

}  // namespace skewline
