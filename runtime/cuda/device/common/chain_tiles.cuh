// What the chain kernel templates share: which tiles a block visits, and how
// they lie in shared memory. A block takes `kTileM` rows of one batch, and
// walks along the columns, `kTileN` at a time.
//
// Matrices are numbered as in `gfk.chain`. lib/Target/CUDA/ChainTiles.cpp
// prints the `Config`. The `Body` has these members:
//
//     void start(int batch, int repeat, long long *starts) const;
//     struct Row;    // What the weights load for a row,
//     struct Column; // and for a column.
//     Row loadRow(int batch, int repeat, int row) const;
//     Column loadColumn(int batch, int repeat, int column) const;
//     void weights(int batch, int repeat, int row, int column, const Row &,
//                  const Column &, const float *scores, float *results) const;
//
// With `kHasLive` it also has `LiveRow`, `LiveColumn`, `loadLiveRow`,
// `loadLiveColumn` and `live`, which has no scores and one `bool` result.
#pragma once

#include "common/ptx.cuh"

namespace gf {

template <class Config>
struct ChainArguments {
  const typename Config::Element *matrices[Config::kMatrices];
  void *outputs[Config::kOutputs];
  long long repeats, m, n, before, after;
  float *largest, *total;
};

/// A block's share of the work.
template <class Config>
struct ChainBlock {
  int part, batch, row, rows;

  __device__ explicit ChainBlock(const ChainArguments<Config> &chain) {
    const unsigned tiles = unsigned(chain.m - 1) / Config::kTileM + 1;
    const unsigned index = blockIdx.x / Config::kParts;
    part = blockIdx.x % Config::kParts;
    batch = index / tiles;
    // Long rows go first, so that short ones fill the last wave.
    row = (Config::kLastRowsFirst ? tiles - 1 - index % tiles : index % tiles) *
          Config::kTileM;
    rows = min(int(chain.m) - row, Config::kTileM);
  }

  /// A row of the tile, or the last that exists.
  __device__ int clampRow(int inTile) const {
    return row + min(inTile, rows - 1);
  }
};

/// A matrix's tile in shared memory: panels that are 128 bytes wide, in which
/// a row's chunks of 16 bytes are swizzled as ldmatrix and wgmma want them.
template <class Config, int kIndex>
struct ChainMatrix {
  using Element = typename Config::Element;
  static constexpr bool kIsLeft =
      kIndex < 2 * Config::kScores && kIndex % 2 == 0;
  static constexpr int kRows = kIsLeft ? Config::kTileM : Config::kTileN;
  static constexpr int kWidth = Config::kWidths[kIndex];
  static constexpr int kPaddedWidth =
      (kWidth + Config::kPadding - 1) / Config::kPadding * Config::kPadding;
  static constexpr long long kStride = Config::kRowStrides[kIndex];
  /// From the start of shared memory for a left matrix, or else of a stage.
  static constexpr unsigned kPlace = Config::kPlaces[kIndex];
  /// A value that is also a right matrix has no tile of its own.
  static constexpr bool kIsCopied = Config::kIsCopied[kIndex];
  static constexpr int kPerChunk = 16 / sizeof(Element);
  static constexpr unsigned kPanelBytes = kRows * 128;

  __device__ static unsigned locate(unsigned row, unsigned chunk) {
    return chunk / 8 * kPanelBytes + row * 128 + (chunk ^ row) % 8 * 16;
  }

  /// Moves what `locate` gave by a multiple of 8 rows, and by a number of
  /// chunks that has no bit in common with the first.
  __device__ static unsigned move(unsigned offset, int rows, int chunks) {
    return (offset ^ chunks % 8 * 16) + kPlace + chunks / 8 * kPanelBytes +
           rows * 128;
  }

  /// Starts to copy `rows` rows from `first` on, and pads them with zeros.
  __device__ __forceinline__ static void copy(unsigned base,
                                              const Element *matrix, int first,
                                              int rows, unsigned thread) {
    constexpr int kRowsAtOnce = Config::kCopiers / 8;
    const int row = thread / 8, column = thread % 8 * kPerChunk;
    if (kRows < kRowsAtOnce && row >= kRows)
      return;
    const Element *source = matrix + (int64(first) + row) * kStride + column;
// Beside TMA this is rare, and has few registers.
#pragma unroll(Config::kHasMaps ? 1 : kRows)
    for (int i = 0; i < kRows; i += kRowsAtOnce) {
      const unsigned target =
          base + kPlace + locate(row + i % 8, thread % 8) + i / 8 * 1024;
#pragma unroll
      for (int j = 0; j < kPaddedWidth; j += 8 * kPerChunk)
        if (j + 8 * kPerChunk <= kPaddedWidth || j + column < kPaddedWidth)
          copyOrZeroAsync(target + j / (8 * kPerChunk) * kPanelBytes,
                          source + i * kStride + j,
                          row + i < rows && (j + 8 * kPerChunk <= kWidth ||
                                             j + column < kWidth));
    }
  }
};

/// The matrices of one batch and repeat.
template <class Config>
struct ChainSources {
  /// After those of the matrices come each output's start and row stride.
  long long starts[Config::kMatrices + 2 * Config::kOutputs];

  /// Starts to copy the left matrices, or all the others.
  template <bool kLeft, int kIndex = 0>
  __device__ __forceinline__ void copy(const ChainArguments<Config> &chain,
                                       unsigned base, int first) const {
    using Matrix = ChainMatrix<Config, kIndex>;
    if constexpr (Matrix::kIsLeft == kLeft && Matrix::kIsCopied)
      Matrix::copy(base, chain.matrices[kIndex] + starts[kIndex], first,
                   int(kLeft ? chain.m : chain.n) - first, threadIdx.x);
    if constexpr (kIndex + 1 < Config::kMatrices)
      copy<kLeft, kIndex + 1>(chain, base, first);
  }
};

constexpr int kNoTile = -1;

/// Lists the tiles that lie in the band and have a live weight. The block's
/// first `kCopiers` threads walk together.
template <class Config, class Body>
class TileWalk {
public:
  __device__ TileWalk(const Body &body, const ChainArguments<Config> &chain,
                      const ChainBlock<Config> &block, int repeat)
      : body(body), block(block), repeat(repeat) {
    ahead = min(max(block.row - chain.before, 0LL), chain.n);
    end = min(max(block.row + block.rows + chain.after, 0LL), chain.n);
  }

  /// The next tile's first column, or `kNoTile`.
  __device__ __forceinline__ int next() {
    if constexpr (Config::kHasLive) {
      for (; found == 0; ahead += kSurveyed) {
        if (ahead >= end)
          return kNoTile;
        found = survey();
      }
      const int tile = __ffs(found) - 1;
      found &= found - 1;
      return ahead - kSurveyed + tile * Config::kTileN;
    } else {
      if (ahead >= end)
        return kNoTile;
      ahead += Config::kTileN;
      return ahead - Config::kTileN;
    }
  }

private:
  static constexpr unsigned kSurveyed = 32 * Config::kTileN;
  static constexpr int kWarps = Config::kCopiers / 32;
  static constexpr int kRowsHeld = (Config::kTileM + 31) / 32;

  __device__ static void synchronize() {
    asm volatile("bar.sync 1, %0;" ::"n"(Config::kCopiers) : "memory");
  }

  /// A bit for each of the next 32 tiles. A warp takes one tile at a time, and
  /// leaves it at the first live weight.
  __device__ __forceinline__ unsigned survey() const {
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    typename Body::LiveRow rows[kRowsHeld];
#pragma unroll
    for (int i = 0; i < kRowsHeld; ++i)
      rows[i] =
          body.loadLiveRow(block.batch, repeat, block.clampRow(lane + 32 * i));
    unsigned bits = 0;
#pragma unroll 1
    for (unsigned tile = warp; tile < 32; tile += kWarps) {
      const unsigned first = ahead + tile * Config::kTileN;
      const unsigned stop = min(first + Config::kTileN, end);
      bool isLive = false;
#pragma unroll 1
      for (unsigned column = first; column < stop && !isLive; column += 4)
        isLive = __any_sync(kAllLanes, anyOfFour(rows, column));
      bits |= unsigned(isLive) << tile;
    }
    __shared__ unsigned bitsOf[kWarps];
    if (lane == 0)
      bitsOf[warp] = bits;
    synchronize();
#pragma unroll
    for (int other = 0; other < kWarps; ++other)
      bits |= bitsOf[other];
    synchronize();
    return bits;
  }

  template <class Rows>
  __device__ __forceinline__ bool anyOfFour(const Rows &rows,
                                            unsigned first) const {
    bool any = false;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int column = min(first + j, end - 1);
      const auto loaded = body.loadLiveColumn(block.batch, repeat, column);
#pragma unroll
      for (int i = 0; i < kRowsHeld; ++i) {
        bool isLive;
        body.live(block.batch, repeat,
                  block.clampRow(threadIdx.x % 32 + 32 * i), column, rows[i],
                  loaded, &isLive);
        any |= isLive;
      }
    }
    return any;
  }

  const Body &body;
  const ChainBlock<Config> &block;
  int repeat;
  unsigned ahead, end, found = 0;
};

/// What the weights load for a tile's columns. One thread loads each, ahead of
/// its use, and hands it to the others in shared memory.
template <class Config, class Body>
class StagedColumns {
  using Column = typename Body::Column;
  static_assert(Config::kTileN <= Config::kCopiers);

public:
  __device__ __forceinline__ void load(const Body &body, int batch, int repeat,
                                       int first, int n) {
    if (threadIdx.x < Config::kTileN)
      held = body.loadColumn(batch, repeat,
                             first + min(int(threadIdx.x), n - 1 - first));
  }
  __device__ __forceinline__ void publish(int stage) const {
    if constexpr (!__is_empty(Column))
      if (threadIdx.x < Config::kTileN)
        of(stage)[threadIdx.x] = held;
  }
  __device__ __forceinline__ static Column read(int stage, int inTile) {
    if constexpr (__is_empty(Column))
      return {};
    else
      return of(stage)[inTile];
  }

private:
  __device__ static Column *of(int stage) {
    __shared__ __align__(16) Column columns[Config::kStages][Config::kTileN];
    return columns[stage];
  }

  Column held{};
};

} // namespace gf
