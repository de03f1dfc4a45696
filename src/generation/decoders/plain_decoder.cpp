#include <numeric>

#include "base/memory.h"
#include "base/text.h"
#include "generation/decoders/decoders.h"
#include "generation/decoders/model_runner.h"
#include "ir/dtype.h"
#include "ir/elements.h"
#include "ops/caches.h"

namespace skewline::generation {
namespace {

struct PassedTensors final : Sequence::Cache {
  explicit PassedTensors(size_t& all_reserved) : total(all_reserved) {}
  PassedTensors(const PassedTensors&) = delete;
  PassedTensors& operator=(const PassedTensors&) = delete;
  ~PassedTensors() override { total -= reserved; }

  /// The positions that all sequences have room for, and this one.
  size_t& total;
  size_t reserved = 0;
  /// By the name of the input that reads each.
  Feed pasts;
  Tensor encoded;
};

bool takes(const ModelRunner& runner, Role role) {
  return std::ranges::any_of(runner.inputs(),
                             [&](const ValueInfo& input) { return role_of(input.name) == role; });
}

/// The shape of a cache of so many positions.
Sizes past_shape(const ValueInfo& input, int64_t positions) {
  Sizes shape;
  for (const ValueInfo::Size& size : input.shape.value())
    shape.push_back(std::holds_alternative<int64_t>(size) ? std::get<int64_t>(size) : positions);
  return shape;
}

Tensor last_row(const Tensor& logits) {
  if (logits.size() == 0 || logits.shape().empty() || !is_float(logits.dtype()))
    fail("the model gave no logits");
  const int64_t width = logits.shape().back();
  const Tensor row =
      Tensor::view(logits.dtype(), {width}, logits.bytes().last(width * element_size(logits.dtype())).data());
  if (row.dtype() == DType::Float32) return row.clone();
  const std::vector<double> numbers = numbers_of(row).value();
  return Tensor::of<float>({width}, {numbers.begin(), numbers.end()});
}

class PlainDecoder final : public Decoder {
 public:
  PlainDecoder(const ModelFolder& folder, const Module& decoder, const SessionOptions& options,
               int64_t cache_bytes)
      : first_(folder.decoder, &decoder, options) {
    if (!folder.cached_decoder.empty()) {
      const Module cached = load_decoder(folder.cached_decoder, folder);
      later_.emplace(folder.cached_decoder, &cached, options);
    }
    if (!folder.encoder.empty()) {
      SessionOptions own = options;
      own.hints.clear();
      encoder_.emplace(folder.encoder, nullptr, own);
    }
    int64_t position_bytes = 0;
    for (const ValueInfo& input : (later_ ? *later_ : first_).inputs()) {
      if (role_of(input.name) != Role::Past) continue;
      // A step holds both the past and the present.
      const Sizes shape = past_shape(input, 2);
      position_bytes += std::reduce(shape.begin(), shape.end(),
                                    static_cast<int64_t>(element_size(input.dtype)), std::multiplies());
    }
    has_cache_ = position_bytes > 0;
    if (has_cache_ && cache_bytes > 0) limits_.length = cache_bytes / position_bytes;
    if (limits_.length == 0) fail<OptionError>("that memory budget is too small for the cache of one token");
    // Where the prompt has a graph or a branch of its own, the other one was traced for a single token.
    limits_.splits_prompts = has_cache_ && !later_ && !takes(first_, Role::HasPast);
  }

  Limits limits() const override { return limits_; }

  bool reserve(Sequence& sequence) override {
    const size_t more = sequence.tokens.size() - (sequence.cache ? cache_of(sequence).reserved : 0);
    if (more > limits_.length - reserved_) return false;
    if (!sequence.cache) sequence.cache = std::make_unique<PassedTensors>(reserved_);
    cache_of(sequence).reserved += more;
    reserved_ += more;
    return true;
  }

  Step start(const std::vector<Piece>& pieces) override {
    return [this, piece = pieces.front()] { return run(piece); };
  }

  std::vector<ValueInfo> encoder_inputs() const override {
    return encoder_ ? encoder_->inputs() : std::vector<ValueInfo>();
  }
  void check_encoder_inputs(const Feed& inputs) const override { encoder_.value().bind(inputs); }

  int rank() const override { return first_.rank(); }

  std::string describe() const override {
    return first_.describe() +
           (has_cache_ ? "The cache passes through the graph" : "The graph has no cache") +
           ", and each step serves one user.\n";
  }

  void close() override {
    if (encoder_) encoder_->close();
    if (later_) later_->close();
    first_.close();
  }

 private:
  static PassedTensors& cache_of(const Sequence& sequence) {
    return static_cast<PassedTensors&>(*sequence.cache);
  }

  static Datum input_for(const ValueInfo& input, const Sequence& sequence, int64_t begin, int64_t end) {
    const PassedTensors& cache = cache_of(sequence);
    const auto ones = [&](int64_t count) { return token_list(input, std::vector<int64_t>(count, 1)); };
    switch (role_of(input.name)) {
      case Role::Ids:
        return token_list(input, {sequence.tokens.begin() + begin, sequence.tokens.begin() + end});
      case Role::Mask:
        return ones(end);
      case Role::Positions: {
        std::vector<int64_t> positions(end - begin);
        std::iota(positions.begin(), positions.end(), begin);
        return token_list(input, positions);
      }
      case Role::Encoded:
        return cache.encoded;
      case Role::EncodedMask: {
        const auto given = sequence.encoder_inputs.find(std::string(kMaskPort));
        return given == sequence.encoder_inputs.end()
                   ? ones(cache.encoded.shape().at(1))
                   : token_list(input, integers_of(given->second.tensor()));
      }
      case Role::HasPast:
        return token_list(input, {begin > 0 ? 1 : 0});
      default:
        break;
    }
    if (begin == 0) return Tensor(input.dtype, past_shape(input, 0));
    const auto past = cache.pasts.find(input.name);
    if (past == cache.pasts.end())
      fail<ModelError>("no output of the model continues its input '{}'", input.name);
    return past->second;
  }

  Tensor run(const Piece& piece) {
    const Sequence& sequence = *piece.sequence;
    PassedTensors& cache = cache_of(sequence);
    if (encoder_ && !cache.encoded) cache.encoded = encoder_->run(sequence.encoder_inputs).front().tensor();
    const auto begin = static_cast<int64_t>(has_cache_ ? sequence.computed : 0);
    const auto end = static_cast<int64_t>(sequence.computed + piece.count);
    ModelRunner& runner = later_ && begin > 0 ? *later_ : first_;
    Feed feed;
    for (const ValueInfo& input : runner.inputs()) {
      if (role_of(input.name) != Role::Unknown) feed[input.name] = input_for(input, sequence, begin, end);
    }
    Results results = runner.run(feed);
    Tensor logits = last_row(results.front().tensor());
    for (size_t index = 1; index < results.size() && has_cache_; ++index) {
      const std::string name =
          std::string(kPastPrefix) + runner.outputs()[index].name.substr(kPresentPrefix.size());
      // Only the first step gives those of the encoder's result. A merged decoder then gives empty ones.
      if (begin == 0 || role_of(name) == Role::Past) cache.pasts[name] = std::move(results[index]);
    }
    return logits;
  }

  ModelRunner first_;
  std::optional<ModelRunner> later_;
  std::optional<ModelRunner> encoder_;
  Limits limits_;
  bool has_cache_ = false;
  size_t reserved_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_plain_decoder(const ModelFolder& folder, const Module& decoder,
                                            const SessionOptions& options, int64_t cache_bytes) {
  SessionOptions each = options;
  const int64_t files = 1 + int{!folder.encoder.empty()} + int{!folder.cached_decoder.empty()};
  each.max_memory = divide_up(options.max_memory, files);
  return std::make_unique<PlainDecoder>(folder, decoder, each, cache_bytes);
}

}  // namespace skewline::generation
