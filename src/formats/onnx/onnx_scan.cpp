#include "formats/onnx/onnx_scan.h"

#include <google/protobuf/io/coded_stream.h>

#include <array>

#include "base/fail.h"
#include "base/limits.h"

namespace skewline {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;
using Bytes = std::span<const std::byte>;

constexpr size_t kMaxVarint = 10;
enum WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

enum class Message : uint8_t {
  Other,
  Model,
  Function,
  Graph,
  Node,
  Attribute,
  Tensor,
  RawData,
  ExternalData
};

/// The fields of onnx.proto that lead to weights.
Message content_of(Message parent, uint64_t field) {
  struct Route {
    Message parent;
    uint64_t field;
    Message child;
  };
  using enum Message;
  static constexpr std::array<Route, 11> kRoutes{{
      {Model, 7, Graph},
      {Model, 25, Function},
      {Function, 7, Node},
      {Graph, 1, Node},
      {Graph, 5, Tensor},
      {Node, 5, Attribute},
      {Attribute, 5, Tensor},
      {Attribute, 6, Graph},
      {Attribute, 11, Graph},
      {Tensor, 9, RawData},
      {Tensor, 13, ExternalData},
  }};
  for (const Route& route : kRoutes) {
    if (route.parent == parent && route.field == field) return route.child;
  }
  return Other;
}

class Scanner {
 public:
  /// With `locations`, it fills those in and copies nothing.
  explicit Scanner(EncodedModel model, std::set<std::string>* locations = nullptr)
      : start_(model.bytes.data()), file_(model.file), locations_(locations) {}

  std::string strip(Bytes rest, Message kind, int graph_depth) {
    if (kind == Message::Node && ++nodes_ > limits::kNodes) fail("it has more than {} nodes", limits::kNodes);
    if (kind == Message::Graph && graph_depth++ > limits::kGraphNesting) {
      fail("its subgraphs are nested more than {} deep", limits::kGraphNesting);
    }
    if (kind == Message::RawData) {
      const RawExtent extent{static_cast<size_t>(rest.data() - start_), rest.size()};
      trail_.pass(file_, rest.size());
      return {reinterpret_cast<const char*>(&extent), sizeof extent};
    }
    if (kind == Message::ExternalData && locations_) note_location(rest);
    std::string stripped;
    while (!rest.empty()) {
      const std::byte* field = rest.data();
      const uint64_t tag = take_varint(rest);
      const Bytes payload = take_payload(rest, tag);
      const Message content = (tag & 7) == Delimited ? content_of(kind, tag >> 3) : Message::Other;
      if (locations_) {
        if (content != Message::Other) strip(payload, content, graph_depth);
      } else if (content == Message::Other) {
        stripped.append(reinterpret_cast<const char*>(field), rest.data() - field);
      } else {
        const std::string inner = strip(payload, content, graph_depth);
        stripped += field_header(static_cast<int>(tag >> 3), inner.size());
        stripped += inner;
      }
    }
    return stripped;
  }

 private:
  void note_location(Bytes entry) {
    std::array<std::string_view, 2> key_and_value;
    while (!entry.empty()) {
      const uint64_t tag = take_varint(entry);
      const Bytes payload = take_payload(entry, tag);
      if (tag >> 3 <= key_and_value.size())
        key_and_value[(tag >> 3) - 1] = {reinterpret_cast<const char*>(payload.data()), payload.size()};
    }
    if (key_and_value[0] == "location") locations_->emplace(key_and_value[1]);
  }

  [[noreturn]] void fail_at(Bytes rest) const {
    fail("it is truncated, or is no ONNX model: it cannot be decoded at byte {}", rest.data() - start_);
  }

  // A stream per number, since one stream stops at 2 GiB.
  uint64_t take_varint(Bytes& rest) const {
    CodedInputStream stream(reinterpret_cast<const uint8_t*>(rest.data()),
                            static_cast<int>(std::min(rest.size(), kMaxVarint)));
    uint64_t number = 0;
    if (!stream.ReadVarint64(&number)) fail_at(rest);
    rest = rest.subspan(stream.CurrentPosition());
    return number;
  }

  Bytes take_payload(Bytes& rest, uint64_t tag) const {
    if (tag >> 3 == 0) fail_at(rest);
    uint64_t size = 0;
    switch (tag & 7) {
      case Varint:
        take_varint(rest);
        break;
      case Fixed64:
        size = 8;
        break;
      case Fixed32:
        size = 4;
        break;
      case Delimited:
        size = take_varint(rest);
        break;
      default:
        fail_at(rest);
    }
    if (size > rest.size()) fail_at(rest);
    const Bytes payload = rest.first(size);
    rest = rest.subspan(size);
    return payload;
  }

  const std::byte* start_;
  const MappedFile* file_;
  std::set<std::string>* locations_;
  PageTrail trail_;
  int64_t nodes_ = 0;
};

}  // namespace

std::string strip_raw_data(EncodedModel model) {
  return Scanner(model).strip(model.bytes, Message::Model, 0);
}

std::set<std::string> external_locations(EncodedModel model) {
  std::set<std::string> locations;
  Scanner(model, &locations).strip(model.bytes, Message::Model, 0);
  return locations;
}

std::string field_header(int number, size_t size) {
  std::array<uint8_t, 2 * kMaxVarint> header{};
  uint8_t* end = CodedOutputStream::WriteTagToArray((number << 3) | Delimited, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  return {header.data(), end};
}

}  // namespace skewline
