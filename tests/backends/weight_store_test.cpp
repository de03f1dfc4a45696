#include "backends/weight_store.h"

#include <unistd.h>

#include <cstring>
#include <fstream>
#include <set>

#include "backends/random_model.h"
#include "base/mapped_file.h"
#include "ir/tensor_storage.h"

namespace skewline {
namespace {

/// It has a weight in each format: Winograd's, panels by taps, depthwise, oneDNN's, and plain panels.
const char* const kNetwork = R"(
  g (float[1, 17, 13, 13] x, float[] a, float[] b, float[] c, float[] d, float[] e) => (float[] y) {
    p = Conv <pads = [1, 1, 1, 1]> (x, a)  q = Conv (p, b)  r = Conv <group = 34> (q, c)
    s = Conv <group = 2> (r, d)  y = MatMul (s, e)
  })";

struct WeightStoreTest : testing::Test {
  std::unique_ptr<Program> compile(const std::map<std::string, Tensor>& tensors, const WeightStore& store) {
    return cpu_backend().compile(lowered_for_cpu(with_weights(kNetwork, tensors)), device, store);
  }

  std::mt19937 random{1};
  std::map<std::string, Tensor> weights{{"a", random_floats({19, 17, 3, 3}, random)},
                                        {"b", random_floats({34, 19, 2, 2}, random)},
                                        {"c", random_floats({34, 1, 3, 3}, random)},
                                        {"d", random_floats({6, 17, 2, 2}, random)},
                                        {"e", random_floats({9, 5}, random)}};
  std::vector<Datum> inputs{random_floats({1, 17, 13, 13}, random)};
  Device device{{"test"}};
};

TEST_F(WeightStoreTest, ProgramsOfOneStoreShareAWeightWhileAnyHoldsIt) {
  const WeightStore store;
  const WeightStore other_store;
  const auto place_in = [&](const WeightStore& owner) {
    return owner.packings_of(weights.at("e")).at(0).bytes.get();
  };
  auto first = compile(weights, store);
  const std::byte* place = place_in(store);
  auto replica = compile(weights, store);
  const auto stranger = compile(weights, other_store);
  EXPECT_NE(place_in(other_store), place);
  first.reset();
  EXPECT_EQ(place_in(store), place);
  replica.reset();
  EXPECT_TRUE(store.packings_of(weights.at("e")).empty());
}

TEST_F(WeightStoreTest, PackedBytesCanBeWrittenMappedAndUsedWithoutTheWeights) {
  const std::string path = testing::TempDir() + "skewline-packed-" + std::to_string(getpid());
  std::vector<float> expected;
  {
    const WeightStore store;
    const auto program = compile(weights, store);
    expected = floats_of(program->run(inputs)[0]);
    std::ofstream file(path, std::ios::binary);
    for (const auto& [name, weight] : weights) {
      const PackedWeight packed = store.packings_of(weight).at(0);
      std::string record(kCacheLine + round_up(packed.layout.size, kCacheLine), '\0');
      std::memcpy(record.data(), &packed.layout, sizeof packed.layout);
      std::memcpy(record.data() + kCacheLine, packed.bytes.get(), packed.layout.size);
      file << record;
    }
  }

  const auto file = std::make_shared<const MappedFile>(path);
  const WeightStore store;
  std::map<std::string, Tensor> unreadable;
  std::set<std::string> formats;
  std::span<const std::byte> rest = file->bytes();
  for (const auto& [name, weight] : weights) {
    WeightLayout layout;
    std::memcpy(&layout, rest.data(), sizeof layout);
    formats.insert(layout.format.data());
    unreadable[name] = TensorStorage::deferred(weight.dtype(), weight.shape(),
                                               []() -> Tensor { throw Error("a weight was read"); });
    store.adopt(unreadable[name], layout, rest.subspan(kCacheLine, layout.size), file);
    rest = rest.subspan(kCacheLine + round_up(layout.size, kCacheLine));
  }
  EXPECT_EQ(formats.size(), 4U);
  Module lowered = lowered_for_cpu(with_weights(kNetwork, weights));
  for (Value* constant : lowered.graph->constants()) constant->tensor = unreadable.at(constant->name);
  EXPECT_EQ(floats_of(cpu_backend().compile(std::move(lowered), device, store)->run(inputs)[0]), expected);
  std::filesystem::remove(path);
}

TEST_F(WeightStoreTest, RefusesBytesThatCannotBeOfTheLayout) {
  const Buffer bytes(2 * kCacheLine);
  const WeightLayout layout{.size = kCacheLine};
  expect_error([&] { WeightStore().adopt(weights.at("e"), layout, {bytes.data(), 8}, nullptr); },
               "has 8 bytes");
  expect_error([&] { WeightStore().adopt(weights.at("e"), layout, {bytes.data() + 4, kCacheLine}, nullptr); },
               "does not start");
}

TEST_F(WeightStoreTest, TheBackendTellsWhatPackingWillTake) {
  const WeightStore store;
  const auto program = compile(weights, store);
  program->run(inputs);
  const Module module = lowered_for_cpu(with_weights(kNetwork, weights));
  size_t checked = 0;
  for (const Node* node : module.graph->nodes()) {
    Value* weight = node->input(1);
    if (!weight) continue;
    const size_t told = cpu_backend().loaded_bytes(*node, {&weight, 1});
    const size_t taken = store.packings_of(weight->tensor).at(0).layout.size;
    // oneDNN picks its layout only when it knows the input's shape.
    if (weight->name == "d")
      EXPECT_NEAR(std::log2(static_cast<double>(told) / static_cast<double>(taken)), 0, 2);
    else
      EXPECT_EQ(told, taken) << weight->name;
    ++checked;
  }
  EXPECT_EQ(checked, weights.size());
}

}  // namespace
}  // namespace skewline
