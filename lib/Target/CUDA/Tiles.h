// The tiles that GEMMs are built from, and the GPUs that they run on.
#pragma once

#include "lib/Target/CUDA/Gemm.h"

namespace gradfuse::cuda {

/// The sizes of a GPU that is typical of its target. Rates are for one
/// multiprocessor and one cycle, and rough: they only rank tiles.
struct Gpu {
  int multiprocessors;
  int sharedBytes; ///< The most that one block may have.
  double mmaRate;  ///< 16-bit multiply-adds by mma.sync, with f32 accumulators.
  double fmaRate;
  double l2Bytes, dramBytes;
  bool hasWgmma = false;
};

/// An unknown target gets the limits that every GPU since sm_80 meets.
Gpu describeGpu(std::string_view target);

enum class MainLoop : uint8_t { Fma, Mma, Tf32, Wgmma };

/// No tile gives up stages to go below this.
constexpr int kMinStages = 3;

struct Tile {
  std::string name;
  MainLoop loop;
  int rows, columns; ///< Of accumulators, all parts together.
  int bytesOfK;
  int threads;
  int stages;
  int blocksPerSm;
  double efficiency; ///< The share of its instruction's peak rate, roughly.
  /// Ping-pong: the two consumers take alternate tiles. Otherwise they are
  /// cooperative, and each takes half of every tile.
  bool isPingPong = false;
  /// Two blocks load the operand that their tiles share once, by multicast.
  bool paired = false;

  int tileK(DType type) const {
    return bytesOfK / static_cast<int>(byteWidth(type));
  }
  int stageBytes() const { return (rows + columns) * bytesOfK; }
  int sharedBytes() const;
  /// For wgmma: what the stages leave for each consumer warp's epilogue.
  int stagingBytes() const;
  /// For wgmma: a thread holds over 128 accumulators.
  bool isShortOfRegisters() const { return isPingPong && columns > 128; }
};

/// Which operand the blocks of a paired `tile` share: the larger that TMA
/// loads. None if both are gathered.
enum class Shared : uint8_t { None, A, B };
Shared sharedOperand(const Tile &tile, const GemmProblem &problem);

/// The tiles that fit `gpu`, each with as many stages as it has room for.
std::vector<Tile> tilesFor(const Gpu &gpu);

/// Why `tile` cannot serve `problem`. Empty if it can.
std::string whyUnfit(const Tile &tile, const GemmProblem &problem);

/// How a term's A, or all of its B, can be copied.
struct OperandAccess {
  int alignment = 16;      ///< Of every 16-byte chunk that a tile has.
  bool wholeChunks = true; ///< No chunk straddles the end of a row.
};

OperandAccess accessOf(const GemmProblem &problem, const GemmTerm &term,
                       bool isA);

/// A term's A, or each matrix of its B, with `columns` contiguous.
struct StoredShape {
  plan::SizeExpr rows, columns;
};

StoredShape storedShape(const GemmProblem &problem, const GemmTerm &term,
                        bool isA);

} // namespace gradfuse::cuda
