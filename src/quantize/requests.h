#pragma once

#include <cstdio>
#include <memory>

#include "base/function_ref.h"
#include "compiler/signature.h"
#include "skewline/quantize.h"

namespace skewline::quantizer {

/// The calibration data, checked once and kept in a file without a name. So it can be read many times, and
/// takes the memory of one request.
class Requests {
 public:
  /// The file is made beside `output`. Throws an InputError that names the request at fault.
  Requests(const QuantizeOptions& options, const Graph& graph, const std::filesystem::path& output);

  int64_t count() const { return count_; }

  /// Passes the inputs of the first `count` requests, in the model's order, and shows the progress.
  void for_each(std::string_view activity, int64_t count,
                FunctionRef<void(const std::vector<Datum>&)> visit) const;

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void append_all(const QuantizeOptions::NextRequest& next, const Graph& graph);
  void append(const Datum& input);
  Datum read() const;

  const QuantizeOptions::OnProgress& on_progress_;
  std::filesystem::path output_;
  std::unique_ptr<std::FILE, Close> file_;
  size_t inputs_;
  int64_t count_ = 0;
};

}  // namespace skewline::quantizer
