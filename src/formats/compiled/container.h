#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "base/atomic_file.h"
#include "base/function_ref.h"
#include "base/mapped_file.h"

// The outside of a compiled model. Every release reads this much of version 1, and the portable graph:
//
//   header     64 bytes: magic, version, the body's size, two extents, and a checksum of itself and the table
//   body       the portable graph, the lowered image, and the weights that those two point to
//   table      the XXH3 of each piece of the body
//
// Numbers are little-endian and of 64 bits. Only the pieces that are used need be read to check them.
namespace skewline::compiled {

/// Some bytes of the body. The offset counts from the start of the file.
struct Extent {
  uint64_t offset = 0;
  uint64_t size = 0;

  auto operator<=>(const Extent&) const = default;
};

/// The portable graph is ONNX, whose external data all has this location, and lies in the same file.
inline constexpr std::string_view kOwnLocation = ".";

bool has_magic(std::span<const std::byte> bytes);
/// False if it cannot be read.
bool is_compiled_file(const std::filesystem::path& path);

/// Writes the checksums of a whole file anew, which lets a fuzzer get past them.
void reseal(std::string& bytes);

/// Reads a compiled file in place. Its errors do not name the file, and any thread may use it.
class Container {
 public:
  /// Checks the header. The bytes must outlive this, and `file` is null if they are in memory.
  Container(std::span<const std::byte> bytes, const MappedFile* file);

  Extent portable() const { return portable_; }
  Extent lowered() const { return lowered_; }

  /// Throws if the extent leaves the body.
  std::span<const std::byte> unchecked(Extent extent) const;
  /// Throws if it is damaged. The pages that checking reads are given back.
  std::span<const std::byte> checked(Extent extent) const;

  /// For checking on several threads: the pieces that these extents touch, each once.
  std::vector<size_t> pieces_of(std::span<const Extent> extents) const;
  void check_piece(size_t piece) const;

 private:
  std::span<const std::byte> bytes_;
  const MappedFile* file_;
  std::span<const std::byte> body_;
  Extent portable_;
  Extent lowered_;
  mutable std::vector<std::atomic<bool>> is_checked_;
};

/// A compiled file that appears whole, at `commit`, or not at all.
class ContainerDraft {
 public:
  ContainerDraft(const std::filesystem::path& path, Access access);

  /// The bytes will start on a cache line. If the file has them already, they are written again only where
  /// they are few and `will_be_read`.
  Extent add(std::span<const std::byte> bytes, bool will_be_read = true);

  void commit(Extent portable, Extent lowered);

 private:
  void append(std::span<const std::byte> bytes);
  void end_piece();

  AtomicFile file_;
  uint64_t body_size_ = 0;
  std::vector<std::byte> piece_;
  std::vector<uint64_t> table_;
  /// By a hash of 128 bits.
  std::map<std::pair<uint64_t, uint64_t>, Extent> known_;
};

}  // namespace skewline::compiled
