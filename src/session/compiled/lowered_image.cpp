#include "session/compiled/lowered_image.h"

#include "backends/cpu/vector/targets.h"
#include "compiler/assign_backends.h"
#include "formats/compiled/graph_records.h"
#include "ir/dtype.h"

namespace skewline::compiled {
namespace {

/// Has the ports of a graph, and all that a Signature reads of them.
std::unique_ptr<Graph> ports_of(const Graph& source) {
  auto graph = std::make_unique<Graph>();
  for (const Port& port : source.input_ports()) graph->add_input(port);
  Node& maker = graph->add_node({.type = "Model", .opaque = true}, {}, source.outputs().size());
  for (size_t index = 0; index < source.outputs().size(); ++index) {
    maker.output(index)->set_facts({static_cast<const Type&>(*source.outputs()[index])});
    graph->add_output(source.output_ports()[index], maker.output(index));
  }
  return graph;
}

/// Adds a graph's nodes, its tensors and their packings, and returns the table that lists those.
Extent add_graph(ContainerDraft& draft, const Graph& graph, const WeightStore& weights) {
  RecordWriter nodes;
  const std::vector<Tensor> tensors = put_graph(graph, nodes);
  // What a session reads at once lies together, so that checking it reads little else.
  std::vector<Extent> extents(tensors.size());
  for (const bool is_packed : {true, false}) {
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (weights.packings_of(tensors[index]).empty() != is_packed)
        extents[index] = add_tensor(draft, tensors[index], !is_packed);
    }
  }
  RecordWriter table;
  table.put_count(tensors.size());
  for (size_t index = 0; const Tensor& tensor : tensors) {
    table.put(tensor.dtype());
    table.put(tensor.size());
    table.put(extents[index++]);
    const std::vector<PackedWeight> packings = weights.packings_of(tensor);
    table.put_count(packings.size());
    for (const PackedWeight& packed : packings) {
      table.put(packed.layout);
      table.put(draft.add({packed.bytes.get(), packed.layout.size}));
    }
  }
  table.put(draft.add(nodes.bytes()));
  return draft.add(table.bytes());
}

/// One tensor of the table that `add_graph` writes.
struct StoredTensor {
  explicit StoredTensor(RecordReader& table)
      : dtype(table.choice(kLastDType)),
        size(element_count(Sizes{table.get<int64_t>()})),
        extent(table.get<Extent>()),
        packings(table.count()) {
    RecordReader::require(bit_width(dtype) > 0 && extent.size == byte_count(dtype, size));
    for (auto& packing : packings) packing = {table.get<WeightLayout>(), table.get<Extent>()};
  }

  DType dtype;
  int64_t size;
  Extent extent;
  std::vector<std::pair<WeightLayout, Extent>> packings;
};

/// It has no graph yet.
Module module_from(RecordReader& image) {
  Module module{.ir_version = image.get<int64_t>()};
  for (size_t left = image.count(); left > 0; --left)
    module.opsets.insert({image.get<std::string>(), image.get<int>()});
  return module;
}

}  // namespace

struct LoweredImage::File {
  File(std::shared_ptr<const MappedFile> file, std::string label)
      : name(std::move(label)), mapped(std::move(file)), container(mapped->bytes(), mapped.get()) {}

  Tensor tensor_at(DType dtype, int64_t size, Extent extent) const {
    return TensorStorage::in_file(dtype, {size}, mapped, extent.offset);
  }

  /// These two are the mirror of `add_graph`. The first adds to `unchecked` what must be checked before the
  /// graph runs.
  static std::vector<Tensor> tensors_in(const std::shared_ptr<const File>& file, RecordReader& table,
                                        const WeightStore& weights, std::vector<Extent>& unchecked) {
    // Planning may read a smaller constant.
    constexpr size_t kLeastTableBytes = size_t{1} << 20;
    const Container& container = file->container;
    std::vector<Tensor> tensors(table.count());
    for (Tensor& tensor : tensors) {
      const auto [dtype, size, extent, packings] = StoredTensor(table);
      container.unchecked(extent);
      if (packings.empty() && extent.size >= kLeastTableBytes && is_float(dtype))
        unchecked.push_back(extent);
      else if (packings.empty())
        for (const size_t piece : container.pieces_of({&extent, 1})) container.check_piece(piece);
      tensor =
          packings.empty() ? file->tensor_at(dtype, size, extent) : checked_on_use(file, dtype, size, extent);
      for (const auto& [layout, place] : packings)
        weights.adopt(tensor, layout, container.unchecked(unchecked.emplace_back(place)), file);
    }
    return tensors;
  }

  std::unique_ptr<Graph> graph_after(RecordReader& table, std::span<const Tensor> tensors) const {
    RecordReader nodes(container.checked(table.get<Extent>()));
    return get_graph(nodes, tensors);
  }

  static Tensor checked_on_use(const std::shared_ptr<const File>& file, DType dtype, int64_t size,
                               Extent extent) {
    return TensorStorage::deferred(dtype, {size}, [=] {
      try {
        file->container.checked(extent);
      } catch (const Error& error) {
        fail<ModelError>("cannot read a weight of {}: {}", file->name, error.what());
      }
      return file->tensor_at(dtype, size, extent);
    });
  }

  std::string name;
  std::shared_ptr<const MappedFile> mapped;
  Container container;
};

Provenance Provenance::of(const SessionOptions& options) {
  return {source_digest(),
          cpu::vector_targets().front() + (cpu::pairs_terms() ? " with paired products" : ""),
          options.backend, options.carry};
}

Extent add_tensor(ContainerDraft& draft, const Tensor& tensor, bool will_be_read) {
  const Tensor elements = TensorStorage::transient(tensor);
  const Extent extent = draft.add(elements.bytes(), will_be_read);
  TensorStorage::release_pages(elements);
  if (const MappedFile* file = TensorStorage::file(elements)) file->require_intact();
  return extent;
}

Extent add_image(ContainerDraft& draft, const Provenance& provenance, const Graph& source,
                 const Module& lowered, const WeightStore& weights) {
  RecordWriter image;
  image.put(provenance.build);
  image.put(provenance.vector_target);
  image.put(provenance.backend);
  image.put_count(provenance.carry.size());
  for (const auto& [output, input] : provenance.carry) {
    image.put(output);
    image.put(input);
  }
  image.put(lowered.ir_version);
  image.put_count(lowered.opsets.size());
  for (const auto& [domain, version] : lowered.opsets) {
    image.put(domain);
    image.put(version);
  }
  image.put(add_graph(draft, *lowered.graph, weights));
  image.put(add_graph(draft, *ports_of(source), {}));
  return draft.add(image.bytes());
}

LoweredImage::LoweredImage(std::shared_ptr<const MappedFile> file, const std::string& name) try
    : file_(std::make_shared<File>(std::move(file), name)) {
  rest_ = RecordReader(file_->container.checked(file_->container.lowered()));
  provenance_.build = rest_.get<std::string>();
  if (provenance_.build != source_digest()) return;
  provenance_.vector_target = rest_.get<std::string>();
  provenance_.backend = rest_.choice(BackendChoice::Ort);
  for (size_t left = rest_.count(); left > 0; --left)
    provenance_.carry.insert({rest_.get<std::string>(), rest_.get<std::string>()});
} catch (const Error& error) {
  fail<ModelError>("cannot load {}: {}", name, error.what());
}

Prepared LoweredImage::load(int threads) try {
  RecordReader image = rest_;
  Module module = module_from(image);
  const WeightStore weights;
  std::vector<Extent> unchecked;
  RecordReader table(file_->container.checked(image.get<Extent>()));
  const std::vector<Tensor> tensors = File::tensors_in(file_, table, weights, unchecked);
  RecordReader ports_table(file_->container.checked(image.get<Extent>()));
  const std::vector<Tensor> defaults = File::tensors_in(file_, ports_table, weights, unchecked);
  check_.emplace(std::shared_ptr<const Container>(file_, &file_->container), unchecked, threads - 1);
  module.graph = file_->graph_after(table, tensors);
  const std::unique_ptr<Graph> ports = file_->graph_after(ports_table, defaults);
  RecordReader::require(ports->inputs().size() == module.graph->inputs().size() &&
                        ports->outputs().size() == module.graph->outputs().size());
  for (const Node* node : module.graph->nodes())
    RecordReader::require(node->placement.backend >= 0 && node->placement.backend < std::ssize(backends()));

  Signature signature(*ports);
  std::vector<Carry> carries = find_carries(*module.graph, provenance_.carry);
  for (const Carry& carry : carries) signature.carry(carry.input);
  // The file is in use even if all its constants are packed.
  Graph holder;
  holder.add_constant(file_->tensor_at(DType::UInt8, 1, {}));
  return {std::move(module), std::move(signature), std::move(carries), ModelFiles(holder), nullptr, weights};
} catch (const Error& error) {
  fail<ModelError>("cannot load {}: {}", file_->name, error.what());
}

void LoweredImage::finish_checks() try { check_.value().finish(); } catch (const Error& error) {
  fail<ModelError>("cannot load {}: {}", file_->name, error.what());
}

bool LoweredImage::lend_packings(std::span<const Tensor> weights, const WeightStore& store) const try {
  std::multimap<Extent, const Tensor*> by_place;
  for (const Tensor& weight : weights) {
    const auto offset = static_cast<uint64_t>(weight.bytes().data() - file_->mapped->bytes().data());
    by_place.emplace(Extent{offset, weight.byte_size()}, &weight);
  }
  RecordReader image = rest_;
  module_from(image);
  RecordReader table(file_->container.checked(image.get<Extent>()));
  bool has_lent = false;
  for (size_t left = table.count(); left > 0; --left) {
    const StoredTensor stored(table);
    for (auto [entry, end] = by_place.equal_range(stored.extent); entry != end; ++entry) {
      if (entry->second->dtype() != stored.dtype) continue;
      for (const auto& [layout, place] : stored.packings)
        store.adopt(*entry->second, layout, file_->container.checked(place), file_);
      has_lent = has_lent || !stored.packings.empty();
    }
  }
  return has_lent;
} catch (const Error& error) {
  fail<ModelError>("cannot load {}: {}", file_->name, error.what());
}

}  // namespace skewline::compiled
