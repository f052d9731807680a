// wgmma. A product runs when the last warp of its warpgroup issues it. Its
// reads and its results then count as in flight until a wait says otherwise.
#include "tools/sim/isa/Fragments.h"
#include "tools/sim/machine/TensorMap.h"

#include <algorithm>
#include <cstdio>

namespace gradfuse::sim {
namespace {

constexpr unsigned kChunk = SharedMemory::kGranuleBytes;
constexpr unsigned kMaxColumns = 256;

/// An operand in shared memory. Along its contiguous axis it is made of spans
/// as long as the swizzle's, and eight such spans are adjacent.
class SharedMatrix {
public:
  SharedMatrix(std::uint64_t descriptor, bool isKMajor, unsigned rank)
      : isKMajor(isKMajor) {
    auto field = [&](unsigned shift) {
      return (descriptor >> shift & 0x3fff) << 4;
    };
    constexpr unsigned kSpans[] = {16, 128, 64, 32};
    start = inRank(field(0), rank);
    leading = field(16);
    stride = field(32);
    span = kSpans[descriptor >> 62];
    if (descriptor >> 49 & 7)
      fail(CUDA_ERROR_NOT_SUPPORTED,
           "a matrix descriptor's base offset is not supported");
  }

  /// Calls `store(index, k, value)` for `count` rows of A or columns of B.
  template <Operands format, class Store>
  void read(SharedMemory &shared, std::span<const Accessor> readers,
            unsigned first, unsigned count, Store store) const {
    constexpr unsigned kPerWord = valuesPerWord(format),
                       kPerChunk = 4 * kPerWord;
    constexpr unsigned kDepth = kWordsPerRow * kPerWord;
    const unsigned indexStep = isKMajor ? 1 : kPerChunk;
    const unsigned kStep = isKMajor ? kPerChunk : 1;
    for (unsigned index = 0; index < count; index += indexStep) {
      for (unsigned k = 0; k < kDepth; k += kStep) {
        std::uint32_t at = isKMajor
                               ? kMajorChunk(first + index, k / kPerChunk)
                               : mnMajorChunk((first + index) / kPerChunk, k);
        at = swizzle(at, span);
        for (const Accessor &reader : readers.subspan(1))
          shared.checkRead(reader, kNoLane, at, kChunk);
        std::uint32_t words[4];
        std::memcpy(words, shared.read(readers[0], kNoLane, at, kChunk),
                    kChunk);
#pragma GCC unroll 8
        for (unsigned i = 0; i < kPerChunk; ++i)
          store(isKMajor ? index : index + i, isKMajor ? k + i : k,
                valueIn<format>(words[i / kPerWord], i % kPerWord));
      }
    }
  }

private:
  std::uint32_t kMajorChunk(unsigned index, unsigned chunk) const {
    return start + index / 8 * stride + index % 8 * span +
           chunk * (span == kChunk ? leading : kChunk);
  }

  std::uint32_t mnMajorChunk(unsigned chunk, unsigned k) const {
    unsigned offset = chunk * kChunk;
    // Without a swizzle the two strides trade places.
    bool isPlain = span == kChunk;
    return start + offset / span * (isPlain ? stride : leading) +
           offset % span + k / 8 * (isPlain ? leading : stride) + k % 8 * span;
  }

  bool isKMajor;
  std::uint32_t start, leading, stride, span;
};

struct Product {
  unsigned columns = 0;
  std::vector<Slot> accumulators, aRegisters;
  Slot aDescriptor = kNoSlot, bDescriptor = kNoSlot, accumulates = kNoSlot;
  std::array<Slot, 4> zeros{};
  float scale = 1;
  bool aIsKMajor = true, bIsKMajor = true;
};

std::uint64_t uniformDescriptor(std::span<Warp> group, Slot slot) {
  auto descriptor = get<std::uint64_t>(group[0][slot], 0);
  for (Warp &warp : group)
    for (unsigned lane = 0; lane < kLanes; ++lane)
      if (get<std::uint64_t>(warp[slot], lane) != descriptor)
        fail(kUndefinedBehavior, "a matrix descriptor differs between threads");
  return descriptor;
}

template <Operands format>
void multiply(const Product &product, std::span<Warp> group) {
  constexpr unsigned kDepth = TileOfA<format>::kDepth;
  SharedMemory &shared = group[0].block->shared;
  const unsigned rank = group[0].block->rank;
  std::array<Accessor, kWarpsPerGroup> readers{};
  for (unsigned i = 0; i < kWarpsPerGroup; ++i)
    readers[i] = {.view = group[i].view,
                  .pc = group[i].pc,
                  .agent = group[i].view->agents.wgmma(group[i].view->warp),
                  .clock = ++group[i].wgmma.issued,
                  .asyncProxy = true};

  Columns b[kMaxColumns / kTileColumns][kDepth];
  SharedMatrix(uniformDescriptor(group, product.bDescriptor), product.bIsKMajor,
               rank)
      .read<format>(
          shared, readers, 0, product.columns,
          [&, scale = product.scale](unsigned n, unsigned k, float value) {
            b[n / kTileColumns][k][columnPlace(n % kTileColumns)] =
                scale * value;
          });
  for (unsigned i = 0; i < kWarpsPerGroup; ++i) {
    Warp &warp = group[i];
    TileOfA<format> a;
    if (product.aRegisters.empty())
      SharedMatrix(uniformDescriptor({&warp, 1}, product.aDescriptor),
                   product.aIsKMajor, rank)
          .read<format>(
              shared, {&readers[i], 1}, i * kTileRows, kTileRows,
              [&](unsigned m, unsigned k, float value) { a.at(m, k) = value; });
    else
      a.load(warp, product.aRegisters.data());
    bool accumulates = warp[product.accumulates]->lane[0];
    for (unsigned tile = 0; tile < product.columns / kTileColumns; ++tile) {
      const Slot *d = &product.accumulators[4 * tile];
      a.multiply(b[tile], warp, accumulates ? d : product.zeros.data(), d);
    }
    warp.wgmma.readyAt.resize(warp.rows.size());
    for (Slot slot : product.accumulators)
      warp.wgmma.readyAt[slot] = warp.wgmma.issued;
  }
}

/// Returns the warpgroup if `warp` is the last of it to arrive, and else
/// nothing.
std::span<Warp> joinWarpgroup(Warp &warp) {
  std::span<Warp> warps = warp.block->warps;
  unsigned first = warp.index / kWarpsPerGroup * kWarpsPerGroup;
  if (first + kWarpsPerGroup > warps.size())
    fail(kUndefinedBehavior, "the warpgroup has fewer than four warps");
  std::span<Warp> group = warps.subspan(first, kWarpsPerGroup);
  warp.asleep = warp.wgmma.arrived = true;
  if (!std::ranges::all_of(group,
                           [](Warp &other) { return other.wgmma.arrived; }))
    return {};
  for (Warp &other : group) {
    if (other.pc != warp.pc)
      fail(kUndefinedBehavior,
           "warp %u issues the wgmma at PTX line %d instead", other.index,
           warp.block->kernel.code[other.pc].line);
    other.asleep = other.wgmma.arrived = false;
  }
  return group;
}

Action decodeProduct(Decoder &decoder) {
  Product product;
  unsigned depth = 0;
  std::string shape(decoder.takeStartingWith("m64n"));
  decoder.require({"f32"});
  Operands operands = takeOperandTypes(decoder);
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
  if (std::sscanf(shape.c_str(), "m64n%3uk%2u", &product.columns, &depth) !=
          2 ||
      product.columns % kTileColumns || product.columns > kMaxColumns ||
      depth != kWordsPerRow * valuesPerWord(operands))
    decoder.refuse("unsupported shape");
  decoder.instruction.isTensor = true;

  product.accumulators = decoder.sources(0, product.columns / 2, kF32);
  if (decoder.operand(1).kind == ptx::Operand::List)
    product.aRegisters = decoder.sources(1, 4, kB32);
  else
    product.aDescriptor = decoder.source(1, kB64);
  product.bDescriptor = decoder.source(2, kB64);
  product.accumulates = decoder.source(3, kPred);
  product.zeros.fill(decoder.layout.constantSlot(0, 1));
  product.scale = decoder.immediate(4, -1, 1) * decoder.immediate(5, -1, 1);
  if (operands != Operands::Tf32) {
    std::size_t next = 6;
    if (product.aRegisters.empty())
      product.aIsKMajor = decoder.immediate(next++, 0, 1) == 0;
    product.bIsKMajor = decoder.immediate(next, 0, 1) == 0;
  }
  return withOperands(operands, [&](auto format) {
    return makeAction([=](Warp &warp, Mask lanes) {
      warp.requireAllLanes(lanes);
      if (!warp.wgmma.fenced)
        fail(kUndefinedBehavior, "no wgmma.fence before the first wgmma");
      warp.block->countersOf(warp).tensorFlops +=
          2 * kTileRows * product.columns * depth;
      if (std::span<Warp> group = joinWarpgroup(warp); !group.empty())
        multiply<format()>(product, group);
    });
  });
}

Action decodeWgmma(Decoder &decoder) {
  decoder.requireHopperOnly();
  decoder.require({"sync"});
  decoder.require({"aligned"});
  decoder.gatherWarp();
  if (decoder.take("fence"))
    return makeAction([](Warp &warp, Mask) { warp.wgmma.fenced = true; });
  if (decoder.take("commit_group"))
    return makeAction(
        [](Warp &warp, Mask) { warp.wgmma.groups.commit(warp.wgmma.issued); });
  if (decoder.require({"mma_async", "wait_group"}) == 0)
    return decodeProduct(decoder);
  unsigned pending = decoder.immediate(0, 0, CommitGroups::kMaxPending);
  return makeAction([=](Warp &warp, Mask) {
    Warp::Wgmma &state = warp.wgmma;
    state.awaited = std::max(state.awaited, state.groups.doneWith(pending));
    warp.view->learn(warp.view->agents.wgmma(warp.view->warp), state.awaited);
  });
}

} // namespace

Action guardAccumulators(Action action, std::vector<Slot> read,
                         std::vector<Slot> written, bool isMove) {
  return makeAction([=, action = std::move(action), read = std::move(read),
                     written = std::move(written)](Warp &warp, Mask lanes) {
    std::vector<Clock> &readyAt = warp.wgmma.readyAt;
    if (!readyAt.empty()) {
      Clock latest = 0;
      for (Slot slot : read)
        latest = std::max(latest, readyAt[slot]);
      if (!isMove && latest > warp.wgmma.awaited)
        fail(kUndefinedBehavior,
             "an accumulator is read before its wgmma.wait_group");
      for (Slot slot : written)
        readyAt[slot] = latest;
    }
    action->run(warp, lanes);
  });
}

void addWgmmaOpcodes(OpcodeTable &table) { table["wgmma"] = decodeWgmma; }

} // namespace gradfuse::sim
