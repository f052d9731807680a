// The ring of stages in the sm_90a product, and the producer that fills it.
//
// Shared memory holds the stages, then each consumer warp's staging for the
// epilogue, then the barriers. A stage is `full` once its bytes have landed,
// and `empty` once every warp that multiplies it has done so.
#pragma once

#include "product_operand.cuh"
#include "ptx_hopper.cuh"

namespace gf {

constexpr int kWarpgroup = 128;
constexpr int kWarpStagingBytes = 4096;

/// A gathered operand has no map.
template <class Config, class Spec>
struct MappedTerm : Term<Config, Spec> {
  const TensorMap *mapA;
  const TensorMap *mapB[Config::kPieces];

  /// TMA cannot gather, and it stops at the end of the tensor and not of the
  /// group. Those tiles take cp.async.
  static constexpr bool kThreadsCopy =
      Spec::A::kGathered || Spec::B::kGathered || Config::kRagged == Ragged::K;
};

template <class Config>
__device__ inline int stepsOver(Interval depth) {
  return static_cast<unsigned>(depth.end - depth.begin + Config::kTileK - 1) /
         Config::kTileK;
}

/// A place in the ring. The producer and each consumer keep their own.
template <class Config>
class Ring {
  static constexpr unsigned kStages = Config::kStages;
  static constexpr unsigned kStagingStart = kStages * kStageBytes<Config>;
  static constexpr unsigned kBarrierStart =
      kStagingStart + 8 * kWarpStagingBytes;

public:
  __device__ void initialize(int producerArrivals) const {
#pragma unroll
    for (unsigned stage = 0; stage < kStages; ++stage) {
      barrier(stage).initialize(producerArrivals);
      barrier(kStages + stage).initialize(Config::kTakesTurns ? 4 : 8);
    }
    turnOf(0).initialize(4);
    turnOf(1).initialize(4);
    fenceAsyncProxy();
  }

  __device__ unsigned stagingOf(unsigned consumerWarp) const {
    return base + kStagingStart + consumerWarp * kWarpStagingBytes;
  }
  __device__ Barrier turnOf(unsigned consumer) const {
    return barrier(2 * kStages + consumer);
  }

  __device__ unsigned firstStage() const { return base; }
  __device__ unsigned stageIndex() const { return index; }
  __device__ unsigned stage() const {
    return base + index * kStageBytes<Config>;
  }
  __device__ Barrier full() const { return barrier(index); }
  __device__ Barrier empty() const { return barrier(kStages + index); }
  __device__ void awaitFull() const { full().await(lap); }
  /// On the first lap, returns at once.
  __device__ void awaitEmpty() const { empty().await(lap ^ 1); }

  __device__ void advance() {
    const bool wraps = index == kStages - 1;
    index = wraps ? 0 : index + 1;
    lap ^= wraps;
  }
  __device__ void skip(unsigned steps) {
    lap ^= (index + steps) / kStages % 2;
    index = (index + steps) % kStages;
  }

private:
  __device__ Barrier barrier(unsigned number) const {
    return {barriers + 8 * number};
  }

  unsigned base = uniform(sharedBase());
  unsigned barriers = uniform(base + kBarrierStart);
  unsigned index = 0;
  unsigned lap = 0; ///< Modulo 2.
};

/// Feeds one operand to the ring, by TMA where it can and by cp.async where
/// not.
template <class Config, class Spec, class Operand>
class OperandFeed {
  using Layout = OperandTile<Config, Operand, Swizzle::Matrices>;
  using Loader =
      OperandLoader<Config, Spec, Operand, Swizzle::Matrices, kWarpgroup>;

public:
  static constexpr int kBoxBytes =
      Operand::kGathered ? 0 : Layout::kPieces * Layout::kPieceBytes;

  template <class Body>
  __device__ OperandFeed(const Body &body, const MappedTerm<Config, Spec> &term,
                         const Tile &tile, Interval depth)
      : term(term), tile(tile), gatherer(body, term, tile, depth, threadIdx.x) {
  }

  /// For one thread.
  __device__ void copyBoxes(const Ring<Config> &ring, int k) const {
    const int outer =
        Operand::kIsA ? tile.row : tile.columnTile * Layout::kOuter;
    const int row = Layout::kKContiguous ? outer : k;
#pragma unroll
    for (int i = 0; i < kBoxBytes / Layout::kPanelBytes; ++i) {
      const unsigned target =
          ring.stage() + Layout::kStart + i * Layout::kPanelBytes;
      const TensorMap *map =
          Operand::kIsA ? term.mapA : term.mapB[i / Layout::kPanels];
      const int column =
          (Layout::kKContiguous ? k : outer) +
          i % Layout::kPanels * (Layout::kPitch / Layout::kWidth);
      if constexpr (Operand::kGroupStride != 0)
        copyBox(target, map, ring.full(), column, row, tile.group);
      else
        copyBox(target, map, ring.full(), column, row);
    }
  }

  /// For the whole warpgroup: what `copyBoxes` leaves, or all of a group's last
  /// tile if that is `cutShort`.
  template <class Body>
  __device__ void copyRows(const Body &body, const Ring<Config> &ring,
                           Interval rest, bool cutShort) {
    if constexpr (Operand::kGathered) {
      gatherer.copy(ring.stage());
      gatherer.advance(body);
    } else if constexpr (Config::kRagged == Ragged::K) {
      if (cutShort)
        Loader(body, term, tile, rest, threadIdx.x).copy(ring.stage());
    }
  }

private:
  const MappedTerm<Config, Spec> &term;
  const Tile &tile;
  Loader gatherer;
};

/// Runs on the first warpgroup if `kThreadsCopy`, and else on its first warp.
template <class Config, bool kThreadsCopy>
class Producer {
public:
  static constexpr int kArrivals = kThreadsCopy ? kWarpgroup + 1 : 1;

  __device__ explicit Producer(const Ring<Config> &ring) : ring(ring) {}

  template <class Body, class... Terms>
  __device__ void run(const Body &body, int rows, const Terms &...terms) {
    TileSchedule<Config> schedule(rows);
    Tile tile;
#pragma unroll 1
    for (unsigned i = blockIdx.x; schedule.find(body, i, tile); i += gridDim.x)
      (feed(body, terms, tile), ...);
    if constexpr (kThreadsCopy) {
      commitCopies();
      awaitCopies<0>();
    }
  }

private:
  template <class Body, class Spec>
  __device__ void feed(const Body &body, const MappedTerm<Config, Spec> &term,
                       const Tile &tile) {
    Interval rest = depthOf<Config>(tile, term.depth);
    if (rest.begin >= rest.end)
      return;
    OperandFeed<Config, Spec, typename Spec::A> a(body, term, tile, rest);
    OperandFeed<Config, Spec, typename Spec::B> b(body, term, tile, rest);
#pragma unroll 1
    for (; rest.begin < rest.end; rest.begin += Config::kTileK) {
      const bool cutShort = Config::kRagged == Ragged::K &&
                            rest.end - rest.begin < Config::kTileK;
      ring.awaitEmpty();
      if (inFirstWarp && electOneLane()) {
        ring.full().arriveAndExpect(cutShort ? 0 : a.kBoxBytes + b.kBoxBytes);
        if (!cutShort) {
          a.copyBoxes(ring, rest.begin);
          b.copyBoxes(ring, rest.begin);
        }
      }
      if constexpr (kThreadsCopy) {
        a.copyRows(body, ring, rest, cutShort);
        b.copyRows(body, ring, rest, cutShort);
        ring.full().arriveAfterCopies();
      }
      ring.advance();
    }
  }

  Ring<Config> ring;
  bool inFirstWarp = !kThreadsCopy || uniform(threadIdx.x / 32) == 0;
};

} // namespace gf
