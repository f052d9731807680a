// The epilogue of sm_90a that runs the Body on the accumulators where they lie.
//
// A warp works through its rows one box at a time. It computes a box's outputs
// in registers, writes them to a slot of its staging, and has TMA store them
// while it computes the next. Inputs land in two more slots, two boxes ahead.
#pragma once

#include "common/reducers.cuh"
#include "sm90/gemm_boxes.cuh"
#include "sm90/gemm_columns.cuh"
#include "sm90/packed.cuh"

namespace gf {

/// What a Body's `atRow` gives: its work on two columns of that row.
template <class Epilogue, class Maximum = int>
struct RowBody {
  Epilogue epilogue;
  Maximum maximum = {};
};
template <class... Functions>
__device__ inline RowBody<Functions...> rowBody(const Functions &...functions) {
  return {functions...};
}

/// Adds the first `count` of the terms of reducer number `index`.
template <class Reducer, int kPairs, int kReducers>
__device__ inline void addFirst(Reducer &reducer,
                                const float (&terms)[kPairs][kReducers][2],
                                int index, int count) {
  float kept[kPairs * 2];
#pragma unroll
  for (int i = 0; i < kPairs * 2; ++i)
    kept[i] = i < count ? terms[i / 2][index][i % 2] : Reducer::neutralTerm();
  reducer.add(kept);
}

template <class Config, class... Specs>
struct Boxed;

template <class Config, class... Specs>
class RegisterEpilogue {
  static constexpr int kParts = Config::kParts;
  static constexpr int kColumns = Config::kTileN / kParts;
  static constexpr int kPairs = Config::kBoxColumns / 8;
  static constexpr int kBoxes = kColumns / Config::kBoxColumns; ///< A block's.
  static constexpr int kUnrolled = Config::kUnrollsBoxes ? kBoxes : 1;
  /// Of the last tile along a row, or 0 if that is whole.
  static constexpr int kLastColumns = Config::kColumns % kColumns;
  static constexpr int kReducers = Config::kReducers;

  static constexpr int kInputSlots = SharedMemory<Config>::kInputSlots;
  static constexpr int kInputBytes = Config::kInputWords * kWordBytes<Config>;
  static constexpr int kOutputBytes = Config::kOutputWords * kWordBytes<Config>;
  static constexpr int kOutputSlots = Config::kOutputSlots;
  static_assert(kBoxes >= kInputSlots || kInputBytes == 0);
  static_assert(kInputSlots * kInputBytes + kOutputSlots * kOutputBytes <=
                Config::kStagingBytes);

  /// One box's accumulators, by a thread's pair of columns, its row, part and
  /// column.
  using BoxAccumulators = float[kPairs][2][kParts][2];

  template <class Row>
  struct Begun {
    Row rows[2][2];
    ColumnValues<Config> columns;
  };

public:
  __device__ RegisterEpilogue(const Boxed<Config, Specs...> &tensors,
                              const SharedMemory<Config> &memory, unsigned warp)
      : tensors(tensors), staging(memory.stagingOf(warp)),
        firstLanded(memory.inputLanded(warp, 0)) {}

  /// Before the main loop: asks for inputs, and gives what the Body makes of
  /// the tile's columns and of this thread's rows. `first` is the warp's first
  /// row.
  template <class Body>
  __device__ auto begin(const Body &body, const Tile &tile, int first) const {
    if (kInputBytes > 0 && first < tile.rowEnd) {
#pragma unroll
      for (int box = 0; box < kInputSlots; ++box)
        requestInputs(tile, first, box);
#pragma unroll 1
      for (int box = kInputSlots; isLive(tile, first, box); ++box)
        if (electOneLane())
          tensors.prefetchToL2(cornerOf(tile, first, box));
    }
    // A row past the end takes the last one's values, and is not stored.
    const auto at = [&](int slab) {
      const int row = rowOf(first, slab / 2 % kBlocks<Config>, slab % 2);
      return body.atRow(tile.group, min(row, tile.rowEnd - 1));
    };
    Begun<decltype(at(0))> begun{{{at(0), at(1)}, {at(2), at(3)}}};
    begun.columns.load(body, tile);
    return begun;
  }

  template <class Body, class Row>
  __device__ void finish(const Body &body, const Tile &tile, int first,
                         const Begun<Row> &begun,
                         const Accumulators<Config> &acc) {
    Words<Config, Config::kInputWords> inputs;
    if (first >= tile.rowEnd)
      return;
    // Slots are numbered afresh for each tile.
    if constexpr (kOutputSlots > 1)
      awaitStoresRead<0>();
    if constexpr (kInputBytes > 0) {
      readInputs(0, inputs);
      handOver();
      if (isLive(tile, first, kInputSlots))
        requestInputs(tile, first, kInputSlots);
    }
#pragma unroll
    for (int block = 0; block < kBlocks<Config>; ++block) {
      if (block > 0 && !isLive(tile, first, block * kBoxes))
        return;
      typename Body::Partials partials[2]{};
      if constexpr (Config::kTakesMaximum)
        findMaxima(tile, begun.rows[block], begun.columns, acc[block],
                   partials);
#pragma unroll kUnrolled
      for (int inBlock = 0; inBlock < kBoxes; ++inBlock) {
        const int box = block * kBoxes + inBlock;
        compute(tile, inBlock, begun.rows[block], begun.columns, acc[block],
                inputs, outputSlot(box), partials);
        exchange(tile, first, box, inputs);
      }
      if constexpr (kReducers > 0)
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          partials[half].mergeLane(kAllLanes, 1);
          partials[half].mergeLane(kAllLanes, 2);
          const int row = rowOf(first, block, half);
          if (row < tile.rowEnd && threadIdx.x % 4 == 0)
            body.finishRow(row, tile.columnTile, partials[half]);
        }
    }
  }

  /// TMA must have read the staging before the block gives it up.
  __device__ void close() const {
    if constexpr (kOutputBytes > 0)
      awaitStoresRead<0>();
  }

private:
  __device__ static int rowOf(int first, int block, int half) {
    return first + block * 64 + half * 8 + threadIdx.x / 4 % 8;
  }

  /// Boxes are numbered through all of the warp's blocks.
  __device__ static Corner cornerOf(const Tile &tile, int first, int box) {
    return {tile.group, first + box / kBoxes * 64,
            tile.columnTile * kColumns + box % kBoxes * Config::kBoxColumns};
  }
  __device__ static bool isLive(const Tile &tile, int first, int box) {
    return box < kBlocks<Config> * kBoxes &&
           box / kBoxes * 64 < tile.rowEnd - first;
  }

  __device__ Slot inputSlot(unsigned box) const {
    return {staging, box % kInputSlots * kInputBytes};
  }
  __device__ Slot outputSlot(unsigned box) const {
    return {staging,
            kInputSlots * kInputBytes + box % kOutputSlots * kOutputBytes};
  }
  __device__ Barrier landed(unsigned box) const {
    return {firstLanded.address + box % kInputSlots * 8};
  }

  __device__ void requestInputs(const Tile &tile, int first, int box) const {
    if (electOneLane()) {
      landed(box).arriveAndExpect(kInputBytes);
      tensors.load(cornerOf(tile, first, box), inputSlot(box), landed(box));
    }
  }

  __device__ void readInputs(int box,
                             Words<Config, Config::kInputWords> &inputs) {
    constexpr bool kBlocksEndOnEvenPhases = kBoxes % (2 * kInputSlots) == 0;
    landed(box).await(kBlocksEndOnEvenPhases
                          ? box / kInputSlots % 2
                          : inputPhases >> box % kInputSlots & 1);
    inputPhases ^= 1 << box % kInputSlots;
    tensors.read(inputSlot(box), inputs);
  }

  /// Lets TMA at the staging that the warp has just written or read.
  __device__ static void handOver() {
    fenceAsyncProxy();
    __syncwarp();
  }

  /// Stores a box's outputs, and reads the inputs of the next. The lane that
  /// is elected, and so waits for the stores, is the same each time.
  __device__ void exchange(const Tile &tile, int first, int box,
                           Words<Config, Config::kInputWords> &inputs) {
    const auto hasInputs = [&](int later) {
      return kInputBytes > 0 &&
             (later / kBoxes == box / kBoxes || isLive(tile, first, later));
    };
    if (hasInputs(box + 1))
      readInputs(box + 1, inputs);
    if constexpr (sizeof...(Specs) > 0)
      handOver();
    if constexpr (kOutputBytes > 0) {
      const Corner corner = cornerOf(tile, first, box);
      const int rows = tile.rowEnd - corner.row;
      if (Config::kRagged == Ragged::M && __builtin_expect(rows < 16, false))
        tensors.storeRows(corner, outputSlot(box), rows);
      else if (electOneLane())
        tensors.store(corner, outputSlot(box));
      commitStores();
    }
    if (hasInputs(box + 1 + kInputSlots))
      requestInputs(tile, first, box + 1 + kInputSlots);
  }

  /// Registers have no run-time index, so a rolled loop branches to a copy.
  __device__ static void pick(const float (&acc)[Config::kTileN / 2], int box,
                              BoxAccumulators &picked) {
    constexpr bool kInterleaved = Config::kPieces < kParts;
#pragma unroll
    for (int each = 0; each < kBoxes; ++each) {
      if (each != box)
        continue;
#pragma unroll
      for (int i = 0; i < kPairs * kParts * 4; ++i) {
        const int pair = i / 4 / kParts, part = i / 4 % kParts;
        const int inTile = each * kPairs + pair;
        const int eighth = kInterleaved ? inTile * kParts + part
                                        : inTile + part * (kColumns / 8);
        float &sum = picked[pair][i / 2 % 2][part][i % 2];
        sum = acc[eighth * 4 + i % 4];
        if constexpr (!Config::kUnrollsBoxes)
          asm volatile("" : "+f"(sum));
      }
    }
    if constexpr (kInterleaved)
#pragma unroll
      for (int i = 0; i < kPairs * 2; ++i)
        separateParts(picked[i / 2][i % 2]);
  }

  /// Lane q of four has both parts of columns q and q + 4, and gets each part
  /// of columns 2q and 2q + 1.
  __device__ static void separateParts(float (&acc)[2][2]) {
    const unsigned lane = threadIdx.x % 4;
    const bool isOdd = lane % 2, isHigh = lane / 2;
    const unsigned source = lane % 2 * 2 + isHigh;
    float got[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      got[i / 2][i % 2] =
          __shfl_sync(kAllLanes, isOdd == i % 2 ? acc[0][i / 2] : acc[1][i / 2],
                      source ^ i % 2, 4);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      acc[i / 2][i % 2] = isHigh == i % 2 ? got[i / 2][0] : got[i / 2][1];
  }

  __device__ static int columnOf(const Tile &tile, int box, int pair) {
    return tile.columnTile * kColumns + box * Config::kBoxColumns + pair * 8 +
           threadIdx.x % 4 * 2;
  }

  /// Calls `add` with how many of the thread's columns in `box` exist. That is
  /// a constant in all boxes but the one where the GEMM's columns end.
  template <class Add>
  __device__ static void addLive(const Tile &tile, int box, const Add &add) {
    const bool isLast = tile.columnTile == Config::kColumns / kColumns;
    const int left = kLastColumns - box * Config::kBoxColumns;
    if (kLastColumns == 0 || left >= Config::kBoxColumns || !isLast) {
      add(kPairs * 2);
    } else if (left > 0) {
      const int inPair = left % 8 - static_cast<int>(threadIdx.x % 4 * 2);
      add(left / 8 * 2 + min(max(inPair, 0), 2));
    }
  }

  template <class Row, class Partials>
  __device__ static void findMaxima(const Tile &tile, const Row (&rows)[2],
                                    const ColumnValues<Config> &columns,
                                    const float (&acc)[Config::kTileN / 2],
                                    Partials (&partials)[2]) {
#pragma unroll kUnrolled
    for (int box = 0; box < kBoxes; ++box) {
      BoxAccumulators picked;
      pick(acc, box, picked);
      const auto across = columns.spread(box, 0, Config::kMaximumValues);
      float terms[2][kPairs][1][2];
#pragma unroll
      for (int i = 0; i < kPairs * 2; ++i)
        rows[i % 2].maximum(columnOf(tile, box, i / 2), across.pairs[i / 2],
                            picked[i / 2][i % 2], terms[i % 2][i / 2]);
      addLive(tile, box, [&](int live) {
        addFirst(partials[0].maximum, terms[0], 0, live);
        addFirst(partials[1].maximum, terms[1], 0, live);
      });
    }
#pragma unroll
    for (int i = 0; i < 4; ++i)
      mergeLane(partials[i % 2].maximum, kAllLanes, 1 + i / 2);
  }

  template <class Row, class Partials>
  __device__ void compute(const Tile &tile, int box, const Row (&rows)[2],
                          const ColumnValues<Config> &columns,
                          const float (&acc)[Config::kTileN / 2],
                          const Words<Config, Config::kInputWords> &inputs,
                          Slot slot, Partials (&partials)[2]) const {
    // Holding them gives the last store longer to end. Inputs need the room.
    constexpr int kHeldPairs = kInputBytes > 0 ? 2 : kPairs;
    Words<Config, Config::kOutputWords> outputs;
    BoxAccumulators picked;
    pick(acc, box, picked);
    const auto across =
        columns.spread(box, Config::kMaximumValues, Config::kColumnValues);
    float terms[2][kPairs][kReducers > 0 ? kReducers : 1][2];
#pragma unroll
    for (int i = 0; i < kPairs * 2; ++i) {
      const int pair = i / 2, half = i % 2;
      rows[half].epilogue(columnOf(tile, box, pair), across.pairs[pair],
                          picked[pair][half], partials[half],
                          inputs[pair][half], outputs[pair][half],
                          terms[half][pair]);
      if (kOutputBytes == 0 || (i + 1) % (kHeldPairs * 2) != 0)
        continue;
      if (pair < kHeldPairs) {
        awaitStoresRead<kOutputSlots - 1>();
        __syncwarp();
      }
      tensors.write(slot, outputs, pair + 1 - kHeldPairs, pair + 1);
    }
    if constexpr (kReducers > 0)
      addLive(tile, box, [&](int live) {
        partials[0].add(terms[0], live);
        partials[1].add(terms[1], live);
      });
  }

  const Boxed<Config, Specs...> &tensors;
  unsigned staging;
  Barrier firstLanded;
  unsigned inputPhases = 0; ///< A bit for each slot.
};

/// All the tensors that an epilogue moves in boxes.
template <class Config, class... Specs>
struct Boxed : BoxedTensor<Config, Specs>... {
#define GF_FOR_EACH_TENSOR(METHOD)                                             \
  template <class... Arguments>                                                \
  __device__ void METHOD(Arguments &&...arguments) const {                     \
    (BoxedTensor<Config, Specs>::METHOD(arguments...), ...);                   \
  }
  GF_FOR_EACH_TENSOR(prefetchToL2)
  GF_FOR_EACH_TENSOR(load)
  GF_FOR_EACH_TENSOR(read)
  GF_FOR_EACH_TENSOR(write)
  GF_FOR_EACH_TENSOR(store)
  GF_FOR_EACH_TENSOR(storeRows)
#undef GF_FOR_EACH_TENSOR

  __device__ void prefetchMaps() const {
    (prefetchMap(BoxedTensor<Config, Specs>::map), ...);
  }
  __device__ RegisterEpilogue<Config, Specs...>
  epilogueOf(const SharedMemory<Config> &memory, unsigned warp) const {
    return {*this, memory, warp};
  }
};

} // namespace gf
