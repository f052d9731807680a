// What the warps of the sm_90a GEMM share: a ring of stages, and a queue of
// tiles.
//
// A stage is `full` once its bytes have landed, and `empty` once every warp
// that multiplies it has done so. In a pair of blocks each writes to the
// other's stages too, so `empty` counts the warps of both.
#pragma once

#include "common/gemm_operand.cuh"
#include "sm90/ptx.cuh"

namespace gf {

constexpr int kWarpgroup = 128;
constexpr int kConsumerWarps = 8;

template <class Config>
constexpr bool kPaired = Config::kShared != Shared::None;

/// The blocks of 64 rows that a consumer multiplies. Each of its warps holds 16
/// rows of each: accumulators 4j to 4j + 3 of lane l are columns 8j + 2 (l % 4)
/// and the next, of row l / 4 and then of row l / 4 + 8.
template <class Config>
constexpr int kBlocks = Config::kTileM / 64 / (Config::kPingPong ? 1 : 2);
template <class Config>
using Accumulators = float[kBlocks<Config>][Config::kTileN / 2];

__device__ inline bool isFirstLane() { return threadIdx.x % 32 == 0; }

/// Shared memory holds the stages, then each consumer warp's staging for the
/// epilogue, then a KiB for the queue's tiles and all barriers.
template <class Config>
class SharedMemory {
public:
  static constexpr unsigned kStages = Config::kStages;
  static constexpr unsigned kQueueSlots = 4;
  static constexpr unsigned kInputSlots = Config::kInputSlots;

  /// For one thread. `producerWarps` fill the ring.
  __device__ void initialize(int producerWarps) const {
    constexpr int kMultipliers = kConsumerWarps / (Config::kPingPong ? 2 : 1);
#pragma unroll
    for (unsigned stage = 0; stage < kStages; ++stage) {
      full(stage).initialize(producerWarps > 1 ? kWarpgroup + 1 : 1);
      empty(stage).initialize(kMultipliers * (kPaired<Config> ? 2 : 1));
    }
#pragma unroll
    for (unsigned slot = 0; slot < kQueueSlots; ++slot) {
      queued(slot).initialize(1);
      taken(slot).initialize(kConsumerWarps + producerWarps - 1);
    }
    orderBarrierOf(0).initialize(kMultipliers);
    orderBarrierOf(1).initialize(kMultipliers);
    if constexpr (Config::kInputWords > 0)
#pragma unroll
      for (unsigned slot = 0; slot < kConsumerWarps * kInputSlots; ++slot)
        inputLanded(0, slot).initialize(1);
    fenceAsyncProxy();
  }

  __device__ unsigned stage(unsigned index) const {
    return base + index * kStageBytes<Config>;
  }
  __device__ unsigned stagingOf(unsigned consumerWarp) const {
    return stage(kStages) + consumerWarp * Config::kStagingBytes;
  }
  __device__ unsigned queuedTile(unsigned slot) const {
    return control + slot * 32;
  }

  __device__ Barrier queued(unsigned slot) const { return barrier(0, slot); }
  __device__ Barrier taken(unsigned slot) const { return barrier(1, slot); }
  __device__ Barrier full(unsigned stage) const { return barrier(2, stage); }
  __device__ Barrier empty(unsigned stage) const { return barrier(3, stage); }
  __device__ Barrier orderBarrierOf(unsigned consumer) const {
    return barrier(4, consumer);
  }
  __device__ Barrier inputLanded(unsigned consumerWarp, unsigned slot) const {
    return barrier(5, consumerWarp * kInputSlots + slot);
  }

private:
  __device__ Barrier barrier(unsigned kind, unsigned index) const {
    return {queuedTile(kQueueSlots) + kind * 128 + index * 8};
  }

  unsigned base = uniform(sharedBase());
  unsigned control = uniform(stagingOf(kConsumerWarps));
};

/// A place among `kSlots` that are used in a circle.
template <unsigned kSlots>
struct Cursor {
  unsigned index = 0;
  unsigned phase = 0; ///< Modulo 2.

  __device__ void advance() {
    const bool wraps = index == kSlots - 1;
    index = wraps ? 0 : index + 1;
    phase ^= wraps;
  }
  __device__ void skip(unsigned steps) {
    phase ^= (index + steps) / kSlots % 2;
    index = (index + steps) % kSlots;
  }
};

/// A place in the ring. The producer and each consumer keep their own.
template <class Config>
struct Ring : Cursor<Config::kStages> {
  SharedMemory<Config> memory;

  __device__ unsigned stage() const { return memory.stage(this->index); }
  __device__ Barrier full() const { return memory.full(this->index); }
  __device__ void awaitFull() const { full().await(this->phase); }
  /// In the first phase, returns at once.
  __device__ void awaitEmpty() const {
    memory.empty(this->index).await(this->phase ^ 1);
  }
};

/// Hands tiles from the one warp that finds them to all the others. Whole
/// warps call its methods, and every other warp takes every tile.
///
/// They must know how many there are. ptxas takes a loop that ends on what it
/// loads for a spin lock, and then keeps nothing in uniform registers.
template <class Config>
class TileQueue {
  static constexpr int kWords = sizeof(Tile) / 4;
  static_assert(kWords <= 8);

public:
  __device__ explicit TileQueue(const SharedMemory<Config> &memory)
      : memory(memory) {}

  __device__ void put(const Tile &tile) {
    unsigned words[2][4] = {};
    memcpy(words, &tile, sizeof(tile));
    memory.taken(slot.index).await(slot.phase ^ 1);
    __syncwarp();
    if (isFirstLane()) {
      storeShared(memory.queuedTile(slot.index), words[0]);
      storeShared(memory.queuedTile(slot.index) + 16, words[1]);
      memory.queued(slot.index).arriveIf(true);
    }
    slot.advance();
  }

  __device__ Tile take() {
    unsigned own, words[kWords];
    memory.queued(slot.index).await(slot.phase);
    loadShared<1>(memory.queuedTile(slot.index) + threadIdx.x % 8 * 4, &own);
    // ptxas takes what a shuffle gives to be uniform, but not what a load does.
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      words[i] = __shfl_sync(kAllLanes, own, i);
    __syncwarp();
    memory.taken(slot.index).arriveIf(isFirstLane());
    slot.advance();
    Tile tile;
    memcpy(&tile, words, sizeof(tile));
    return tile;
  }

private:
  SharedMemory<Config> memory;
  Cursor<SharedMemory<Config>::kQueueSlots> slot;
};

/// Such an operand has no map.
template <class Operand>
constexpr bool kByThreads = Operand::kGathered || Operand::kDecoded;

template <class Config, class Spec>
struct MappedTerm : Term<Config, Spec> {
  const TensorMap *mapA;
  const TensorMap *mapB[Config::kPieces];

  static constexpr bool kGathers = Spec::A::kGathered || Spec::B::kGathered;
  /// TMA cannot gather or decode, and it stops at the end of the tensor and not
  /// of the group. Threads fill those tiles.
  static constexpr bool kThreadsCopy =
      kGathers || Spec::B::kDecoded || Config::kRagged == Ragged::K;

  __device__ int stepsOf(const Tile &tile) const {
    const Interval alongK = rangeOfK<Config>(tile, this->k);
    return static_cast<unsigned>(alongK.end - alongK.begin + Config::kTileK -
                                 1) /
           Config::kTileK;
  }

  __device__ void prefetchMaps() const {
    if constexpr (!kByThreads<typename Spec::A>)
      prefetchMap(mapA);
    if constexpr (!kByThreads<typename Spec::B>)
#pragma unroll
      for (const TensorMap *map : mapB)
        prefetchMap(map);
  }
};

} // namespace gf
