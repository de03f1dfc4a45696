#include "generation/decoders/decoders.h"

#include "base/text.h"
#include "ir/elements.h"

namespace skewline::generation {
namespace {

/// The caches get what the weights are sure to leave, and a quarter even if those must then be streamed.
int64_t cache_share(int64_t budget, const ModelFolder& folder) {
  constexpr int64_t kActivationBytes = 64 << 20;
  return std::max({budget - folder.model_bytes() * 3 / 2 - kActivationBytes, budget / 4, int64_t{1}});
}

bool runs_on_our_kernels(const SessionOptions& options) {
  return options.backend != BackendChoice::Ort &&
         std::ranges::none_of(options.devices, [](const std::string& device) {
           return lower_case(device).find("ort:") != std::string::npos;
         });
}

}  // namespace

Tensor token_list(const ValueInfo& input, const std::vector<int64_t>& values) {
  Sizes shape(input.shape.value().size(), 1);
  shape.back() = std::ssize(values);
  return integer_tensor(input.dtype, std::move(shape), values);
}

std::unique_ptr<Decoder> open_decoder(const ModelFolder& folder, SessionOptions options) {
  if (!options.carry.empty()) fail<OptionError>("a language model keeps its own caches, and takes no carry");
  if (options.replicas > 1)
    fail<OptionError>("a language model has no replicas, since its users share each step");
  if (options.max_memory < 0) fail<OptionError>("a memory budget cannot be negative");
  options.replicas = 1;
  const int64_t budget = options.max_memory;
  const int64_t cache_bytes = budget > 0 ? cache_share(budget, folder) : 0;
  if (budget > 0) options.max_memory = std::max<int64_t>(budget - cache_bytes, 1);

  const Module decoder = load_decoder(folder.decoder, folder);
  try {
    if (const auto paged = runs_on_our_kernels(options) ? page_caches(decoder, folder) : std::nullopt)
      return open_paged_decoder(folder, *paged, options, cache_bytes);
    return open_plain_decoder(folder, decoder, options, cache_bytes);
  } catch (const OptionError& error) {
    if (std::string_view(error.what()).find("memory budget") == std::string_view::npos) throw;
    fail<OptionError>("the caches get {} of max_memory, and the model the rest; {}",
                      show_bytes(static_cast<double>(cache_bytes)), error.what());
  }
}

}  // namespace skewline::generation
