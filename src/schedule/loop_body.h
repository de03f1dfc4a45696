#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace skewline {

/// What an operation of a loop is there for.
struct Role {
  enum class Kind : uint8_t { Work, Io, CopyToCompute, CopyToIo, CopyToNextStage };

  Kind kind = Kind::Work;
  bool is_on_io_side = false;
  /// For IO and its copies: it is not overlapped with compute.
  bool is_just_in_time = false;
};

/// One iteration of a loop, as far as scheduling goes. Operations are in an order that can be run.
struct LoopBody {
  struct Operation {
    std::string name;
    Role role{};
    int stage = 0;
    /// Its place in its stage's turn, where that is a series of pieces.
    int piece = 0;
  };
  /// By data or by constraint. A carried edge leads into the next iteration.
  struct Edge {
    int from;
    int to;
    bool is_carried = false;
  };

  std::vector<Operation> operations;
  std::vector<Edge> edges;
};

/// The place of an operation within its stage's turn. Those in between the two copies are not overlapped.
enum class OpClass : uint8_t {
  HelperBefore,
  IoBefore,
  CopyToCompute,
  InlineHelperBefore,
  InlineIoBefore,
  Compute,
  InlineIoAfter,
  InlineHelperAfter,
  CopyToIo,
  CopyToNextStage,
  IoAfter,
  HelperAfter,
};

}  // namespace skewline
