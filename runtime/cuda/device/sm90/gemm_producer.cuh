// The warps of the sm_90a GEMM that find tiles and fill the ring.
#pragma once

#include "common/gemm_decoder.cuh"
#include "sm90/gemm_ring.cuh"

namespace gf {

/// Feeds one operand to the ring, by TMA where it can and by its threads where
/// not.
template <class Config, class Spec, class Operand>
class OperandFeed {
  using Layout = OperandTile<Config, Operand, Swizzle::Matrices>;
  using Loader =
      OperandFiller<Config, Spec, Operand, Swizzle::Matrices, kWarpgroup>;
  using OperandBox = Box<Operand::kGroupStride != 0 ? 3 : 2>;
  /// A box is then half of a panel's rows, and each block loads one half.
  static constexpr bool kIsShared =
      Config::kShared == (Operand::kIsA ? Shared::A : Shared::B);

public:
  static constexpr int kBoxBytes =
      kByThreads<Operand> ? 0 : Layout::kPieces * Layout::kPieceBytes;

  template <class Body>
  __device__ OperandFeed(const Body &body, const MappedTerm<Config, Spec> &term,
                         const Tile &tile, Interval alongK)
      : term(term), tile(tile), loader(body, term, tile, alongK, threadIdx.x) {}

  /// For one thread.
  __device__ void copyBoxes(const Ring<Config> &ring, int k) const {
    const auto load = [&](OperandBox box, unsigned target) {
      box.load(target, ring.full());
    };
    if constexpr (!kIsShared) {
      forEachPanel(ring, k, 0, load);
    } else if (tile.shares) {
      forEachPanel(ring, k, blockIdx.x % 2 * (Layout::kRows / 2),
                   [&](OperandBox box, unsigned target) {
                     box.loadForPair(target, ring.full());
                   });
    } else {
      forEachPanel(ring, k, 0, load);
      forEachPanel(ring, k, Layout::kRows / 2, load);
    }
  }

  /// For the whole warpgroup: what `copyBoxes` leaves, or all of a group's last
  /// tile if that is `cutShort`.
  template <class Body>
  __device__ void copyRows(const Body &body, const Ring<Config> &ring,
                           Interval rest, bool cutShort) {
    if constexpr (kByThreads<Operand>)
      loader.copy(body, ring.stage());
    else if constexpr (Config::kRagged == Ragged::K)
      if (cutShort)
        Loader(body, term, tile, rest, threadIdx.x).copy(body, ring.stage());
  }

  template <class Body>
  __device__ void advance(const Body &body) {
    if constexpr (kByThreads<Operand>)
      loader.advance(body);
  }

private:
  /// Visits the box that starts at each panel's row `first`, and its place.
  template <class Visit>
  __device__ void forEachPanel(const Ring<Config> &ring, int k, int first,
                               const Visit &visit) const {
    const int outer =
        Operand::kIsA ? tile.row : tile.columnTile * Layout::kOuter;
#pragma unroll
    for (int i = 0; i < kBoxBytes / Layout::kPanelBytes; ++i)
      visit(
          OperandBox{Operand::kIsA ? term.mapA : term.mapB[i / Layout::kPanels],
                     (Layout::kKContiguous ? k : outer) +
                         i % Layout::kPanels *
                             (Layout::kPitch / Layout::kWidth),
                     (Layout::kKContiguous ? outer : k) + first, tile.group},
          ring.stage() + Layout::kStart + i * Layout::kPanelBytes +
              first * Layout::kPitch);
  }

  const MappedTerm<Config, Spec> &term;
  const Tile &tile;
  Loader loader;
};

/// Runs on the first warpgroup if `kThreadsCopy`, and else on its first warp.
template <class Config, bool kThreadsCopy>
class Producer {
public:
  __device__ explicit Producer(const SharedMemory<Config> &memory)
      : ring{{}, memory}, queue(memory) {}

  template <class Body, class... Terms>
  __device__ void run(const Body &body, int rows, const Terms &...terms) {
    TileSchedule<Config> schedule(body, rows);
    const unsigned tiles = schedule.countTiles(body);
#pragma unroll 1
    for (unsigned i = blockIdx.x; i < tiles; i += gridDim.x) {
      Tile tile;
      if (inFirstWarp) {
        schedule.find(body, i, tile);
        queue.put(tile);
      } else {
        tile = queue.take();
      }
      (feed(body, terms, tile), ...);
    }
    if constexpr (kThreadsCopy) {
      commitCopies();
      awaitCopies<0>();
    }
    // The block must outlast the partner's last arrivals on its barriers.
    if constexpr (kPaired<Config>)
#pragma unroll 1
      for (int stage = 0; stage < Config::kStages; ++stage) {
        ring.awaitEmpty();
        ring.advance();
      }
  }

private:
  template <class Body, class Spec>
  __device__ void feed(const Body &body, const MappedTerm<Config, Spec> &term,
                       const Tile &tile) {
    Interval rest = rangeOfK<Config>(tile, term.k);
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
        if constexpr (Spec::B::kDecoded)
          ring.full().arriveAfterCopiesAndStores();
        else
          ring.full().arriveAfterCopies();
        // Only now, so that the stage does not wait for the next one's indices.
        a.advance(body);
        b.advance(body);
      }
      ring.advance();
    }
  }

  Ring<Config> ring;
  TileQueue<Config> queue;
  bool inFirstWarp = !kThreadsCopy || uniform(threadIdx.x / 32) == 0;
};

} // namespace gf
