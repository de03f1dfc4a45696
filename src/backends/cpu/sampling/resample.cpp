#include "backends/cpu/sampling/resample.h"

#include <cstring>

#include "ir/dtype.h"

namespace skewline::cpu {
namespace {

template <class T>
void blend(const T* from, int64_t inner, std::span<const Tap> taps, T* to) {
  constexpr int64_t kLeastVectorRow = 4;
  if constexpr (std::is_same_v<T, float>) {
    if (inner >= kLeastVectorRow) return blend_rows(from, inner, taps, to);
  }
  for (int64_t i = 0; i < inner; ++i) {
    T sum = 0;
    for (const Tap& tap : taps) sum += static_cast<T>(tap.weight) * from[tap.source * inner + i];
    to[i] = sum;
  }
}

/// Results from `place` on that are neighbours in the source too.
struct Run {
  int64_t place;
  int64_t source;
  int64_t count;
};

/// Empty unless they are long enough to be worth a copy each, as those of a Pad are.
std::vector<Run> long_runs(const AxisSampling& sampling) {
  constexpr int64_t kLongRun = 4;
  std::vector<Run> runs;
  for (int64_t place = 0; place < sampling.size() && sampling.only_picks(); ++place) {
    const int64_t source = sampling.taps_of(place)[0].source;
    if (runs.empty() || runs.back().source + runs.back().count != source) runs.push_back({place, source, 0});
    ++runs.back().count;
  }
  if (std::ssize(runs) * kLongRun > sampling.size()) runs.clear();
  return runs;
}

/// A result of linear interpolation. Each has two taps, so that no loop over them is mispredicted.
struct TapPair {
  std::array<int64_t, 2> sources;
  std::array<float, 2> weights;
};

/// Empty unless each result has one or two.
std::vector<TapPair> tap_pairs(const AxisSampling& sampling) {
  std::vector<TapPair> pairs;
  for (int64_t place = 0; place < sampling.size(); ++place) {
    const std::span<const Tap> taps = sampling.taps_of(place);
    if (taps.empty() || taps.size() > 2) return {};
    // A lone tap is halved, since one of weight 0 would turn an infinity into NaN.
    const double share = taps.size() == 1 ? 0.5 : 1;
    pairs.push_back(
        {{taps.front().source, taps.back().source},
         {static_cast<float>(taps.front().weight * share), static_cast<float>(taps.back().weight * share)}});
  }
  return pairs;
}

/// Turns [outer, length, inner] into [outer, the number of the axis's results, inner].
struct AxisPass {
  AxisSampling sampling;
  int64_t outer;
  int64_t length;
  int64_t inner;
  std::vector<Run> runs = long_runs(sampling);
  std::vector<TapPair> pairs = inner == 1 && runs.empty() ? tap_pairs(sampling) : std::vector<TapPair>();

  int64_t result_count() const { return outer * sampling.size() * inner; }

  /// Calls visit(first element of the source's line, taps, first element of the result).
  template <class Visit>
  void for_each_result(ThreadPool& pool, Visit visit) const {
    const int64_t size = sampling.size();
    pool.run_ranges(outer * size, rows_per_task(inner), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin, line = begin / size, place = begin % size; row < end; ++row) {
        visit(line * length * inner, sampling.taps_of(place), row * inner);
        if (++place < size) continue;
        place = 0;
        ++line;
      }
    });
  }

  void pick(const std::byte* from, int64_t width, std::byte* to, ThreadPool& pool) const {
    for_each_result(pool, [&](int64_t line, std::span<const Tap> taps, int64_t result) {
      std::memcpy(to + result * width, from + (line + taps[0].source * inner) * width, inner * width);
    });
  }

  /// For dense lines of floats. `make` gives a result from its line and its taps.
  template <class Make>
  void map_pairs(const std::byte* from, std::byte* to, ThreadPool& pool, Make make) const {
    const int64_t size = sampling.size();
    pool.run_ranges(outer * size, kParallelElements, [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin / size; line * size < end; ++line) {
        const float* source = reinterpret_cast<const float*>(from) + line * length;
        float* results = reinterpret_cast<float*>(to) + line * size;
        const TapPair* taps = pairs.data();
        const int64_t last = std::min(size, end - line * size);
        for (int64_t place = std::max<int64_t>(begin - line * size, 0); place < last; ++place)
          results[place] = make(source, taps[place]);
      }
    });
  }

  void copy_runs(const std::byte* from, int64_t bytes, std::byte* to, ThreadPool& pool) const {
    pool.run_ranges(outer, rows_per_task(sampling.size() * inner), [&](int64_t begin, int64_t end, int) {
      for (int64_t line = begin; line < end; ++line) {
        for (const auto& [place, source, count] : runs)
          std::memcpy(to + (line * sampling.size() + place) * bytes, from + (line * length + source) * bytes,
                      count * bytes);
      }
    });
  }

  void run(const std::byte* from, DType dtype, std::byte* to, ThreadPool& pool) const {
    const auto width = static_cast<int64_t>(element_size(dtype));
    if (!runs.empty()) return copy_runs(from, inner * width, to, pool);
    if (!pairs.empty() && dtype == DType::Float32) {
      if (sampling.only_picks())
        return map_pairs(from, to, pool,
                         [](const float* line, const TapPair& taps) { return line[taps.sources[0]]; });
      return map_pairs(from, to, pool, [](const float* line, const TapPair& taps) {
        return taps.weights[0] * line[taps.sources[0]] + taps.weights[1] * line[taps.sources[1]];
      });
    }
    if (sampling.only_picks()) return pick(from, width, to, pool);
    visit_among<float, double>(dtype, [&]<class T>(T) {
      for_each_result(pool, [&](int64_t line, std::span<const Tap> taps, int64_t result) {
        blend(reinterpret_cast<const T*>(from) + line, inner, taps, reinterpret_cast<T*>(to) + result);
      });
    });
  }
};

/// Axes that shrink go first, and of the others the inner ones, whose passes cost most for each element.
std::vector<AxisPass> axis_passes(Sizes sizes, std::vector<AxisSampling> samplings) {
  std::ranges::sort(samplings, {}, [&](const AxisSampling& sampling) {
    const bool grows = sampling.size() >= sizes[sampling.axis()];
    return std::pair(grows, grows ? -sampling.axis() : sampling.axis());
  });
  std::vector<AxisPass> passes;
  for (AxisSampling& sampling : samplings) {
    const int64_t axis = sampling.axis();
    const int64_t length = std::exchange(sizes[axis], sampling.size());
    passes.push_back({std::move(sampling), volume(sizes, 0, axis), length, volume(sizes, axis + 1)});
  }
  return passes;
}

}  // namespace

void AxisSampling::add_result(std::span<const Tap> taps) {
  only_picks_ = only_picks_ && taps.size() == 1 && taps[0].weight == 1;
  taps_.insert(taps_.end(), taps.begin(), taps.end());
  starts_.push_back(taps_.size());
}

bool AxisSampling::copies(int64_t length) const {
  const auto is_in_place = [&](const Tap& tap) { return tap.source == &tap - taps_.data(); };
  return only_picks_ && size() == length && std::ranges::all_of(taps_, is_in_place);
}

Thunk plan_resampling(const Node& node, const Shapes& shapes, std::vector<AxisSampling> samplings) {
  const Sizes sizes = shapes.sizes(node.input(0));
  std::erase_if(samplings,
                [&](const AxisSampling& sampling) { return sampling.copies(sizes[sampling.axis()]); });
  std::vector<AxisPass> passes = axis_passes(sizes, std::move(samplings));
  const DType dtype = node.output()->dtype;
  for (const AxisPass& pass : passes)
    shapes.note_table(pass.sampling.bytes() + std::span(pass.pairs).size_bytes());
  size_t room = 0;
  for (size_t index = 0; index + 1 < passes.size(); ++index)
    room = std::max(room, round_up(byte_count(dtype, passes[index].result_count()), kCacheLine));
  return [=, passes = std::move(passes), source = shapes.slot(node.input(0)),
          result = shapes.slot(node.output())](const Frame& frame) {
    auto* partials = frame.device().shared_scratch<std::byte>(passes.size() > 2 ? 2 * room : room);
    const auto* from = frame.read<std::byte>(source);
    if (passes.empty()) std::memcpy(frame.write(result), from, byte_count(dtype, element_count(sizes)));
    for (size_t index = 0; index < passes.size(); ++index) {
      std::byte* to = index + 1 == passes.size() ? frame.write(result) : partials + index % 2 * room;
      passes[index].run(from, dtype, to, frame.pool());
      from = to;
    }
  };
}

}  // namespace skewline::cpu
