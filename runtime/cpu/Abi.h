// What a CPU kernel's bitcode and the device that runs it agree on. Stored
// plans rely on all of it, so add to it and change nothing.
#pragma once

#include <cstdint>

namespace gradfuse::cpu {

/// A launch's arguments become an array of these: addresses and integers.
using Word = int64_t;

/// The first arguments. The kernel template's follow, and then the kernel's
/// own.
enum HeaderWord : uint8_t {
  kTemplateWord,
  kStatusWord, ///< The address of the call's `runtime::Status`.
  kFirstCheckWord,
  kHeaderWords
};

enum class KernelTemplate : uint8_t {
  /// Calls `task` for each of the launch's blocks, with its `sharedBytes` of
  /// scratch. Rows and segments.
  Tasks,
  /// Takes the operands' DType, whether M is ragged, whether K is, the groups,
  /// M, N, the parts, whether they are interleaved, and the number of terms.
  /// Each term has its K, and for each matrix an address, the offset, the row
  /// and group strides, whether it is K-contiguous, and its `RowSource`.
  Gemm,
  /// Takes the count, the number of keys, and the addresses of the offsets,
  /// the order and the ranks.
  Sort,
  /// Takes the matrices' DType, the numbers of scores and of outputs, the
  /// batches, the repeats, M, N, and the band's `before` and `after`. Each
  /// matrix has an address, a row stride and a width.
  Chain,
};

/// Where the rows of a GEMM's matrix come from.
enum class RowSource : uint8_t { Stored, Gathered, Decoded };

/// A GEMM's accumulators come in strips of this many columns, which its parts
/// share equally: side by side, unless they are interleaved.
constexpr int64_t kStripColumns = 64;

constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kMaxFootprintLines = 128;

/// As `kDropped` and `kPoisoned` in the dialect.
constexpr int32_t kDroppedIndex = -1;
constexpr int32_t kPoisonedIndex = -2;

/// For `Body::indices`: a sort's keys or a GEMM's offsets, and the gather of
/// a GEMM's first matrix, which the other matrices' follow.
constexpr int64_t kMainIndices = 0;
constexpr int64_t kFirstGather = 1;

/// For `Body::finish`: this number, plus a repeat, stands for that repeat of a
/// chain's crosswise output.
constexpr int64_t kCrosswiseOutput = 2;

/// The functions that a kernel's module may define, under these names.
struct Body {
  void (*task)(const Word *arguments, int64_t task, void *scratch) = nullptr;
  /// Writes what index region `which` yields for each of [begin, end).
  void (*indices)(const Word *arguments, int64_t which, int64_t begin,
                  int64_t end, int32_t *values) = nullptr;
  /// Finishes rows [begin, end) of one strip.
  void (*epilogue)(const Word *arguments, int64_t group, int64_t begin,
                   int64_t end, int64_t strip, const float *acc) = nullptr;
  /// Lists up to `kMaxFootprintLines` addresses, one in each cache line that
  /// `epilogue` will load or store there, and gives their number.
  int64_t (*footprint)(const Word *arguments, int64_t group, int64_t begin,
                       int64_t end, int64_t strip,
                       const void **lines) = nullptr;
  /// Computes rows [top, bottom) and columns [left, right) of a decoded matrix,
  /// in the operands' type. `left` is a multiple of 32. The rows of `to` are
  /// `stride` bytes apart, and are written up to a multiple of 16 columns.
  void (*decode)(const Word *arguments, int64_t matrix, int64_t group,
                 int64_t top, int64_t bottom, int64_t left, int64_t right,
                 int64_t stride, void *to) = nullptr;

  // A chain's functions. A strip is `kStripColumns` rows from `row` on. Its
  // tiles are transposed, with a strip for each of the columns [begin, end).
  // `stats` has a strip of running maxima, and then one of running sums.

  /// Writes the offset of each matrix.
  void (*start)(const Word *arguments, int64_t batch, int64_t repeat,
                int64_t *offsets) = nullptr;
  /// Whether any weight of the tile may be other than 0. If it is missing, any
  /// may.
  int64_t (*live)(const Word *arguments, int64_t batch, int64_t repeat,
                  int64_t row, int64_t begin, int64_t end) = nullptr;
  /// Writes each output's weights in the matrices' type, over the scores if
  /// that is f32. It may overwrite both tiles of scores. A softmax also updates
  /// `stats`, and rescales the output's `sums`.
  void (*weigh)(const Word *arguments, int64_t batch, int64_t repeat,
                int64_t row, int64_t begin, int64_t end, float *firstScores,
                float *secondScores, void *firstWeights, void *secondWeights,
                float *stats, float *sums) = nullptr;
  /// Stores rows [begin, end) of an output from `sums`, which is not transposed
  /// and has rows `stride` apart.
  void (*finish)(const Word *arguments, int64_t batch, int64_t output,
                 int64_t begin, int64_t end, int64_t stride, const float *sums,
                 const float *stats) = nullptr;
};

} // namespace gradfuse::cpu
