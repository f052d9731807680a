// Checks one GEMM against a plain loop. Operands are small integers, so
// every sum is exact, and whatever the GEMM must ignore holds NaN.
#pragma once

#include "lib/Target/CUDA/Gemm.h"
#include "test/device/Harness.h"

#include <ostream>

namespace gradfuse::test {

struct TileUnderTest {
  std::string name, target;

  bool takesOnlyF32() const { return name.starts_with("tf32"); }
  bool usesTensorCores() const { return !name.starts_with("fma"); }
  bool usesTma() const { return name.starts_with("wgmma"); }
  /// It takes neither two parts nor an operand that threads copy.
  bool hasOnePart() const { return name == "mma_64x32"; }
  bool isOnlyForPlainGemms() const { return name.starts_with("wgmma_128x192"); }
};

inline std::ostream &operator<<(std::ostream &out, const TileUnderTest &tile) {
  return out << tile.name;
}

/// Every tile, each on the oldest target that has it.
std::vector<TileUnderTest> allTiles();

struct OperandCase {
  bool kContiguous = true;
  bool gathered = false;
  /// Rows start at odd multiples of this many elements.
  int64_t alignment = 8;
};

struct TermCase {
  int64_t k = 0;
  OperandCase a, b;
};

struct GemmCase {
  DType type = DType::F32; ///< Or the nearest that the tile takes.
  cuda::Ragged ragged = cuda::Ragged::None;
  std::vector<int32_t> offsets = {0, 0};
  int64_t m = 0, n = 0;
  int parts = 1;
  bool interleaved = false;
  int lanes = 8;
  bool reducesRows = false;
  bool inRegisters = false; ///< The epilogue, which needs a tile of wgmma.
  std::vector<TermCase> terms;
  sim::Completion completion = sim::Completion::Late;
};

/// The fields of bodies/checked.cuh.
std::vector<cuda::Parameter> checkedFields(const plan::View &offsets,
                                           const plan::View &indices,
                                           const plan::View &sums,
                                           const plan::View &rowSums,
                                           int64_t rows, int64_t indexStride);

/// What bodies/checked.cuh adds to each sum.
inline float groupMark(int group) { return (group + 0.5F) * 4099.0F; }

void checkGemm(const TileUnderTest &tile, GemmCase test);

} // namespace gradfuse::test
