// Warp-level matrix instructions: mma.sync, ldmatrix, stmatrix and movmatrix.
#include "tools/sim/isa/Fragments.h"
#include "tools/sim/isa/Spaces.h"

#include <algorithm>

namespace gradfuse::sim {
namespace {

void takeAligned(Decoder &decoder) {
  decoder.require({"sync"});
  decoder.require({"aligned"});
  decoder.gatherWarp();
}

/// Lane 4n + t holds the words t and t + 4 of column n of B.
template <Operands format>
void loadB(Warp &warp, const Slot *slots, Columns *b) {
  using Words [[gnu::vector_size(32), gnu::may_alias]] = std::uint32_t;
  constexpr unsigned kPerWord = valuesPerWord(format);
  for (unsigned word = 0; word < kWordsPerRow; ++word) {
    const std::uint32_t *from = &warp[slots[word / 4]]->lane[word % 4];
    const Words columns = {from[0], from[8],  from[16], from[24],
                           from[4], from[12], from[20], from[28]};
    for (unsigned place = 0; place < kPerWord; ++place) {
      const auto *words = reinterpret_cast<const std::uint32_t *>(&columns);
      float values[kTileColumns];
      GRADFUSE_SIM_SIMD
      for (unsigned column = 0; column < kTileColumns; ++column)
        values[column] = valueIn<format>(words[column], place);
      std::memcpy(&b[word * kPerWord + place], values, sizeof values);
    }
  }
}

Action decodeMma(Decoder &decoder) {
  takeAligned(decoder);
  for (std::string_view modifier : {"row", "col", "f32", "f32"})
    decoder.require({modifier});
  Operands operands = takeOperandTypes(decoder);
  decoder.require({operands == Operands::Tf32 ? "m16n8k8" : "m16n8k16"});
  decoder.instruction.isTensor = true;
  struct {
    Slot a[4], b[2], c[4], d[4];
  } slots{};
  std::ranges::copy(decoder.sources(1, 4, kB32), slots.a);
  std::ranges::copy(decoder.sources(2, 2, kB32), slots.b);
  std::ranges::copy(decoder.sources(3, 4, kF32), slots.c);
  std::ranges::copy(decoder.results(0, 4, kF32), slots.d);
  return withOperands(operands, [&](auto format) {
    return makeAction([=](Warp &warp, Mask lanes) {
      warp.requireAllLanes(lanes);
      TileOfA<format()> a;
      Columns b[decltype(a)::kDepth];
      a.load(warp, slots.a);
      loadB<format()>(warp, slots.b, b);
      a.multiply(b, warp, slots.c, slots.d);
      warp.block->countersOf(warp).tensorFlops +=
          2 * kTileRows * kTileColumns * decltype(a)::kDepth;
    });
  });
}

/// A register holds an 8x8 matrix of 16-bit values in row-major order.
constexpr unsigned kRowBytes = 16, kMatrixRows = 8;

Row transposed(const Row &matrix) {
  std::uint16_t from[kMatrixRows][kMatrixRows], to[kMatrixRows][kMatrixRows];
  std::memcpy(from, &matrix, sizeof from);
  for (unsigned row = 0; row < kMatrixRows; ++row)
#pragma GCC unroll 8
    for (unsigned column = 0; column < kMatrixRows; ++column)
      to[row][column] = from[column][row];
  return std::bit_cast<Row>(to);
}

/// Lane 8m + r gives the address of row r of matrix m.
Action decodeMatrixTransfer(Decoder &decoder) {
  bool isLoad = decoder.name() == "ldmatrix";
  if (!isLoad)
    decoder.requireArch(90);
  takeAligned(decoder);
  decoder.require({"m8n8"});
  decoder.require({"b16"});
  unsigned count = 1U << decoder.require({"x1", "x2", "x4"});
  bool transposes = decoder.take("trans");
  Space space = decoder.takeSpace();
  AddressOperand address = decoder.address(isLoad ? 1 : 0);
  std::vector<Slot> slots = isLoad ? decoder.results(0, count, kB32)
                                   : decoder.sources(1, count, kB32);
  return makeAction([=](Warp &warp, Mask lanes) {
    warp.requireAllLanes(lanes);
    SharedMemory &shared = warp.block->shared;
    const Accessor by = warp.asWhole();
    Addresses addresses = address.all(warp);
    countSharedRequest(warp.block->countersOf(warp), addresses,
                       kAllLanes >> (kLanes - count * kMatrixRows), kRowBytes);
    for (unsigned index = 0; index < count; ++index) {
      Row &reg = *warp[slots[index]];
      Row matrix = !isLoad && transposes ? transposed(reg) : reg;
      for (unsigned row = 0; row < kMatrixRows; ++row) {
        warp.lane = index * kMatrixRows + row;
        std::uint32_t at = sharedAddress(space, addresses[warp.lane]);
        std::uint32_t *words = &matrix.lane[row * 4];
        if (isLoad)
          std::memcpy(words, shared.read(by, kNoLane, at, kRowBytes),
                      kRowBytes);
        else
          shared.write(by, kNoLane, at, kRowBytes, words);
      }
      if (isLoad)
        reg = transposes ? transposed(matrix) : matrix;
    }
  });
}

Action decodeMoveMatrix(Decoder &decoder) {
  takeAligned(decoder);
  for (std::string_view modifier : {"m8n8", "trans", "b16"})
    decoder.require({modifier});
  Slot from = decoder.source(1, kB32), to = decoder.result(0, kB32);
  return makeAction([=](Warp &warp, Mask lanes) {
    warp.requireAllLanes(lanes);
    *warp[to] = transposed(*warp[from]);
  });
}

} // namespace

void addMmaOpcodes(OpcodeTable &table) {
  table["mma"] = decodeMma;
  table["ldmatrix"] = table["stmatrix"] = decodeMatrixTransfer;
  table["movmatrix"] = decodeMoveMatrix;
}

} // namespace gradfuse::sim
