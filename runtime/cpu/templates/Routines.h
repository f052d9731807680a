// The inner loops of every GEMM, which the device generates for its host.
#pragma once

#include <array>
#include <cstdint>

namespace gradfuse::cpu {

/// The rows of accumulators that `multiply` keeps in registers.
constexpr int64_t kTileRows = 6;
/// The most words of K that are packed at once. Each run is summed from zero.
constexpr int64_t kRunWords = 256;
/// From one packed row of A to the next. The padding spreads them over the
/// cache's sets.
constexpr int64_t kPackedRowStride = kRunWords + 16;
/// Packing may read this many pointers, and write this many rows and columns,
/// when asked for fewer.
constexpr int64_t kPackingUnit = 32;
/// `multiply` asks the cache for one line in each so many words of K.
constexpr int64_t kStepsPerFetch = 2;
constexpr int kPaceBits = 16;

/// How operands of one type are multiplied. They are packed into 32-bit words:
/// an f32 each, or where the processor multiplies them so, a pair of bf16 that
/// are neighbours in K.
struct Method {
  /// Reads `width` elements from each of `count` rows, and writes rows of words
  /// that lie `stride` apart.
  using Pack = void (*)(const void *const *rows, int64_t count, int64_t width,
                        float *to, int64_t stride);
  /// Multiplies packed rows of A by a packed strip of B, into rows of a strip
  /// of `acc`. Meanwhile its nth fetch is of `lines[n * pace >> kPaceBits]`.
  using Multiply = void (*)(const float *a, const float *b, int64_t words,
                            float *acc, int64_t adds, const void *const *lines,
                            int64_t pace);
  /// The same for operands that are in the cache. B is not in panels, but has
  /// whole rows of a strip, as `acc` has.
  using MultiplyStrip = void (*)(const float *a, const float *b, int64_t words,
                                 float *acc, int64_t adds);

  int64_t elementsInWord = 1;
  /// A packed strip of B is in panels of this many columns, each `kRunWords`
  /// long.
  int64_t panelColumns = 0;
  /// By whether the matrix is K-contiguous. Packed, A is and B is not.
  std::array<Pack, 2> packA{}, packB{};
  /// By the number of rows, less one.
  std::array<Multiply, kTileRows> multiply{};
  /// The same for a strip's first `narrowColumns` alone. It clears the rest.
  std::array<Multiply, kTileRows> multiplyNarrow{};
  int64_t narrowColumns = 0;
  std::array<MultiplyStrip, kTileRows> multiplyStrip{};
};

/// By the operands' `DType`.
using Routines = std::array<Method, 3>;

} // namespace gradfuse::cpu
