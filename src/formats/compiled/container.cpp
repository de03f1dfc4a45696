#include "formats/compiled/container.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>

#include "base/fail.h"
#include "base/memory.h"
#include "formats/compiled/checksum.h"

namespace skewline::compiled {
namespace {

/// As in PNG, a transfer that changes line ends or drops the high bit changes this too.
constexpr std::array<char, 8> kMagic{'\x89', 'S', 'K', 'W', '\r', '\n', '\x1a', '\n'};
constexpr uint64_t kVersion = 1;
constexpr size_t kPieceBytes = size_t{256} << 10;
/// Reading a smaller weight from a far place would have a whole piece checked for its sake.
constexpr size_t kLeastSharedBytes = kPieceBytes;

struct Header {
  std::array<char, 8> magic = kMagic;
  uint64_t version = kVersion;
  uint64_t body_size = 0;
  Extent portable{};
  Extent lowered{};
  uint64_t checksum = 0;

  uint64_t pieces() const { return divide_up<uint64_t>(body_size, kPieceBytes); }
  uint64_t file_size() const { return sizeof(Header) + body_size + pieces() * sizeof(uint64_t); }
  uint64_t checksum_with(std::span<const std::byte> table) const {
    return XXH3_64bits_withSeed(this, offsetof(Header, checksum), XXH3_64bits(table.data(), table.size()));
  }
};

static_assert(sizeof(Header) == 64 && std::endian::native == std::endian::little);

/// Throws unless the file is as long as it says.
Header header_of(std::span<const std::byte> bytes) {
  if (bytes.size() < sizeof(Header)) fail("it is a compiled model that was cut short");
  Header header;
  std::memcpy(&header, bytes.data(), sizeof(Header));
  if (header.version != kVersion) {
    fail("it is damaged, or a compiled model of format version {}; this release reads version {}",
         header.version, kVersion);
  }
  if (header.body_size > bytes.size() || header.file_size() > bytes.size())
    fail("it is a compiled model that is damaged, or was cut short at {} bytes", bytes.size());
  if (header.file_size() < bytes.size())
    fail("it is a damaged compiled model: it has {} bytes, not {}", bytes.size(), header.file_size());
  return header;
}

uint64_t checksum_of(std::span<const std::byte> body, size_t piece) {
  const std::span<const std::byte> rest = body.subspan(piece * kPieceBytes);
  const size_t size = std::min(rest.size(), kPieceBytes);
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return checksum_with_avx2(rest.data(), size);
#endif
  return XXH3_64bits(rest.data(), size);
}

}  // namespace

bool has_magic(std::span<const std::byte> bytes) {
  return bytes.size() >= kMagic.size() && std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) == 0;
}

bool is_compiled_file(const std::filesystem::path& path) {
  std::error_code ignored;
  std::array<char, kMagic.size()> start{};
  return is_regular_file(path, ignored) &&
         std::ifstream(path, std::ios::binary).read(start.data(), start.size()) && start == kMagic;
}

void reseal(std::string& bytes) {
  const std::span<std::byte> file = std::as_writable_bytes(std::span(bytes));
  Header header = header_of(file);
  const std::span<std::byte> table = file.subspan(sizeof(Header) + header.body_size);
  for (size_t piece = 0; piece < header.pieces(); ++piece) {
    const uint64_t checksum = checksum_of(file.subspan(sizeof(Header), header.body_size), piece);
    std::memcpy(table.data() + piece * sizeof(checksum), &checksum, sizeof(checksum));
  }
  header.checksum = header.checksum_with(table);
  std::memcpy(file.data(), &header, sizeof(Header));
}

Container::Container(std::span<const std::byte> bytes, const MappedFile* file) : bytes_(bytes), file_(file) {
  const Header header = header_of(bytes);
  if (header.checksum != header.checksum_with(bytes.subspan(sizeof(Header) + header.body_size)))
    fail("it is a damaged compiled model: its header fails its checksum");
  body_ = bytes.subspan(sizeof(Header), header.body_size);
  portable_ = header.portable;
  lowered_ = header.lowered;
  is_checked_ = std::vector<std::atomic<bool>>(header.pieces());
}

std::span<const std::byte> Container::unchecked(Extent extent) const {
  const size_t end = sizeof(Header) + body_.size();
  if (extent.offset < sizeof(Header) || extent.offset > end || extent.size > end - extent.offset)
    fail("it is a damaged compiled model: it lacks {} bytes at {}", extent.size, extent.offset);
  return bytes_.subspan(extent.offset, extent.size);
}

std::span<const std::byte> Container::checked(Extent extent) const {
  const std::span<const std::byte> bytes = unchecked(extent);
  for (const size_t piece : pieces_of({&extent, 1})) {
    if (is_checked_[piece]) continue;
    check_piece(piece);
    const std::span<const std::byte> rest = body_.subspan(piece * kPieceBytes);
    if (file_) file_->release(rest.first(std::min(rest.size(), kPieceBytes)));
  }
  return bytes;
}

std::vector<size_t> Container::pieces_of(std::span<const Extent> extents) const {
  std::vector<size_t> pieces;
  for (const Extent& extent : extents) {
    if (unchecked(extent).empty()) continue;
    const size_t first = extent.offset - sizeof(Header);
    for (size_t piece = first / kPieceBytes; piece * kPieceBytes < first + extent.size; ++piece)
      pieces.push_back(piece);
  }
  std::ranges::sort(pieces);
  pieces.erase(std::ranges::unique(pieces).begin(), pieces.end());
  return pieces;
}

void Container::check_piece(size_t piece) const {
  if (is_checked_[piece]) return;
  uint64_t wanted = 0;
  std::memcpy(&wanted, body_.data() + body_.size() + piece * sizeof(wanted), sizeof(wanted));
  if (checksum_of(body_, piece) != wanted) {
    fail("it is a damaged compiled model: the bytes from {} on fail their checksum",
         sizeof(Header) + piece * kPieceBytes);
  }
  is_checked_[piece] = true;
}

ContainerDraft::ContainerDraft(const std::filesystem::path& path, Access access) : file_(path, access) {
  file_.write(std::string(sizeof(Header), '\0'));
}

Extent ContainerDraft::add(std::span<const std::byte> bytes, bool will_be_read) {
  const Extent extent{sizeof(Header) + round_up<uint64_t>(body_size_, kCacheLine), bytes.size()};
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  const auto [entry, is_new] = known_.try_emplace({hash.high64, hash.low64}, extent);
  if (!is_new && (!will_be_read || bytes.size() >= kLeastSharedBytes)) return entry->second;
  append(std::vector<std::byte>(extent.offset - sizeof(Header) - body_size_));
  append(bytes);
  return extent;
}

void ContainerDraft::append(std::span<const std::byte> bytes) {
  body_size_ += bytes.size();
  while (!bytes.empty()) {
    const size_t count = std::min(bytes.size(), kPieceBytes - piece_.size());
    piece_.insert(piece_.end(), bytes.data(), bytes.data() + count);
    bytes = bytes.subspan(count);
    if (piece_.size() == kPieceBytes) end_piece();
  }
}

void ContainerDraft::end_piece() {
  table_.push_back(checksum_of(piece_, 0));
  file_.write(piece_);
  piece_.clear();
}

void ContainerDraft::commit(Extent portable, Extent lowered) {
  if (!piece_.empty()) end_piece();
  const std::span<const std::byte> table = std::as_bytes(std::span(table_));
  file_.write(table);
  Header header{.body_size = body_size_, .portable = portable, .lowered = lowered};
  header.checksum = header.checksum_with(table);
  file_.seek(0);
  file_.write(std::as_bytes(std::span(&header, 1)));
  file_.commit();
}

}  // namespace skewline::compiled
