#pragma once

#include "compiler/compile.h"
#include "formats/compiled/records.h"
#include "session/compiled/background_check.h"

// The part of a compiled file that spares a session its passes and its packing. The meaning of a fused node
// and of a packed weight may change with any edit, so only a build from the same source reads it.
namespace skewline::compiled {

/// Of all source files. The build writes this function.
const char* source_digest();

/// What a lowered graph was made by and for. Of another build's, only `build` can be read.
struct Provenance {
  std::string build;
  std::string vector_target;
  BackendChoice backend = BackendChoice::Auto;
  std::map<std::string, std::string> carry{};

  /// That of a session with these options in this process.
  static Provenance of(const SessionOptions& options);
};

/// Adds a tensor's elements, and holds them in memory no longer than that takes.
Extent add_tensor(ContainerDraft& draft, const Tensor& tensor, bool will_be_read = true);

/// Adds `lowered`, and whatever `weights` has packed for it. `source` is the model as it was read, whose
/// ports callers see.
Extent add_image(ContainerDraft& draft, const Provenance& provenance, const Graph& source,
                 const Module& lowered, const WeightStore& weights);

/// Every method throws a ModelError that names the file if that is damaged.
class LoweredImage {
 public:
  LoweredImage(std::shared_ptr<const MappedFile> file, const std::string& name);

  const Provenance& provenance() const { return provenance_; }

  /// Only for this build. The module is lowered already, and the store has its packed weights. It may be
  /// planned at once, but no kernel may be loaded before `finish_checks`.
  Prepared load(int threads);
  /// Waits until the packed weights and the tables have passed. Weights as they came are checked if they are
  /// ever read.
  void finish_checks();

  /// Only for this build. Gives the store the packings of those `weights` that the lowered graph has too.
  /// They are tensors of the portable graph, in the same mapping of the file. Returns whether there were any.
  bool lend_packings(std::span<const Tensor> weights, const WeightStore& store) const;

 private:
  struct File;

  std::shared_ptr<const File> file_;
  Provenance provenance_;
  /// Stands after the provenance.
  RecordReader rest_{{}};
  std::optional<BackgroundCheck> check_;
};

}  // namespace skewline::compiled
