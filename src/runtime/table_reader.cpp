#include "runtime/table_reader.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "ir/elements.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

class TableReader final : public Program {
 public:
  explicit TableReader(const Node& node) : node_(node) {}

  std::vector<Datum> run(std::span<const Datum> inputs) override {
    const Tensor& table = node_.input(0)->tensor;
    const int64_t count = table.shape().front();
    const size_t width = table.byte_size() / count;
    std::vector<int64_t> rows = integers_of(inputs[0].tensor());
    for (int64_t& row : rows) {
      if (row < -count || row >= count)
        fail("{}: index {} is out of range for an axis of size {}", node_.describe(), row, count);
      row += row < 0 ? count : 0;
    }
    Sizes shape = inputs[0].tensor().shape();
    shape.insert(shape.end(), table.shape().begin() + 1, table.shape().end());
    Tensor result(table.dtype(), shape);

    // In the file's order, each page is mapped once.
    std::vector<size_t> order(rows.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t place) { return rows[place]; });
    const MappedFile* file = TensorStorage::file(table);
    PageTrail trail;
    for (int64_t last = 0; const size_t place : order) {
      trail.pass(file, (rows[place] - last) * width);
      last = rows[place];
      std::ranges::copy(table.bytes().subspan(rows[place] * width, width),
                        result.mutable_bytes().subspan(place * width).begin());
    }
    file->release(file->bytes());
    return {result};
  }

 private:
  const Node& node_;
};

}  // namespace

std::unique_ptr<Program> compile_table_reader(const Node& node) {
  return std::make_unique<TableReader>(node);
}

}  // namespace skewline
