// Moves, comparisons and selection.
#include "tools/sim/isa/Floats.h"
#include "tools/sim/isa/Lanewise.h"

namespace gradfuse::sim {
namespace {

using U32 = std::uint32_t;

/// Packs a list into one register, or unpacks it.
Action decodePacking(Decoder &decoder, Type type, bool packs) {
  const ptx::Operand &list = decoder.operand(packs ? 1 : 0);
  unsigned count = list.items.size();
  if (count != 2 && count != 4)
    decoder.refuse("expected a list of 2 or 4");
  Type part{Type::Bits, type.bits / count};
  std::vector<Slot> parts;
  Slot whole = kNoSlot;
  if (packs) {
    parts = decoder.sources(1, count, part);
    whole = decoder.result(0, type);
  } else {
    whole = decoder.source(1, type);
    parts = decoder.results(0, count, part);
  }
  return makeAction([=, bits = part.bits](Warp &warp, Mask lanes) {
    const U32 mask = ~0U >> (32 - bits);
    Row packed[2] = {};
    for (unsigned i = 0; i < count; ++i) {
      const unsigned row = i * bits / 32, shift = i * bits % 32;
      const Row &from = *warp[packs ? parts[i] : whole + row];
      if (packs) {
        GRADFUSE_SIM_SIMD
        for (unsigned lane = 0; lane < kLanes; ++lane)
          packed[row].lane[lane] |= (from.lane[lane] & mask) << shift;
        continue;
      }
      GRADFUSE_SIM_SIMD
      for (unsigned lane = 0; lane < kLanes; ++lane)
        packed[0].lane[lane] = from.lane[lane] >> shift & mask;
      assign(*warp[parts[i]], packed[0], lanes);
    }
    for (unsigned row = 0; packs && row * 32 < count * bits; ++row)
      assign(*warp[whole + row], packed[row], lanes);
  });
}

Action decodeMove(Decoder &decoder) {
  Type type = decoder.takeType();
  for (unsigned index : {0, 1})
    if (decoder.operand(index).kind == ptx::Operand::List)
      return decodePacking(decoder, type, index == 1);
  Slot from = decoder.source(1, type), to = decoder.result(0, type);
  return makeAction([=, isWide = type.bits == 64](Warp &warp, Mask lanes) {
    assign(*warp[to], *warp[from], lanes);
    if (isWide)
      assign(*warp[to + 1], *warp[from + 1], lanes);
  });
}

Action decodeSelect(Decoder &decoder) {
  Type type = decoder.takeType();
  std::array in{decoder.source(1, type), decoder.source(2, type),
                decoder.source(3, kPred)};
  Slot out = decoder.result(0, type);
  return withWord(type, [&]<class T>(T) {
    return lanewiseAt<T, T, T, U32>(
        out, in, [](T a, T b, U32 condition) { return condition ? a : b; });
  });
}

/// A comparison is the set of outcomes for which it holds.
enum Outcome : std::uint8_t { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

U32 takeComparison(Decoder &decoder) {
  // Listed so that the index is the set of outcomes, less one.
  int index =
      decoder.takeOneOf({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                         "ltu", "equ", "leu", "gtu", "neu", "geu"});
  if (index >= 0)
    return index + 1;
  constexpr U32 kUnsigned[] = {Less, Less | Equal, Greater, Greater | Equal};
  return kUnsigned[decoder.require({"lo", "ls", "hi", "hs"})];
}

template <class T>
U32 outcome(T a, T b) {
  return a < b ? Less : a == b ? Equal : a > b ? Greater : Unordered;
}

/// Leaves `ifTrue` or 0 in `out`.
Action compare(Decoder &decoder, Type type, Slot out, U32 ifTrue) {
  U32 accepted = takeComparison(decoder);
  std::array in{decoder.source(1, type), decoder.source(2, type)};
  auto build = [&]<class T>(T, auto convert) {
    return lanewiseAt<U32, T, T>(out, in, [=](T a, T b) {
      return outcome(convert(a), convert(b)) & accepted ? ifTrue : 0;
    });
  };
  auto same = [](auto value) { return value; };
  if (type.isInteger())
    return withInteger(decoder, type,
                       [&](auto zero) { return build(zero, same); });
  if (type.isPair)
    decoder.refuse("unsupported type");
  if (type.isHalf())
    return build(U32{}, [isBf16 = type.kind == Type::BFloat](U32 half) {
      return widenHalf(half, isBf16);
    });
  if (type.bits == 64)
    return build(double{}, same);
  FloatMode<float> mode(decoder, kLeastNormal);
  return build(float{}, [=](float value) { return mode.flush(value); });
}

Action decodeSetPredicate(Decoder &decoder) {
  Type type = decoder.takeType();
  int combiner = decoder.takeOneOf({"and", "or", "xor"});
  if (combiner < 0)
    return compare(decoder, type, decoder.result(0, kPred), 1);
  Slot scratch = decoder.layout.sinkSlot();
  Action first = compare(decoder, type, scratch, 1);
  PredicateOperand other = decoder.predicate(3);
  Action second = lanewiseAt<U32, U32, U32>(
      decoder.result(0, kPred), {scratch, other.slot}, [=](U32 a, U32 b) {
        b ^= other.negated;
        return combiner == 0 ? a & b : combiner == 1 ? a | b : a ^ b;
      });
  return makeAction([first = std::move(first),
                     second = std::move(second)](Warp &warp, Mask lanes) {
    first->run(warp, lanes);
    second->run(warp, lanes);
  });
}

Action decodeSet(Decoder &decoder) {
  Type outType = decoder.takeType(), type = decoder.takeType();
  if (outType.bits != 32 || outType.isPair)
    decoder.refuse("unsupported type");
  return compare(decoder, type, decoder.result(0, outType),
                 outType.isInteger() ? ~0U : asBits(1));
}

Action decodeTest(Decoder &decoder) {
  int test = decoder.require(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  auto holds = [=](auto value) {
    int kind = std::fpclassify(value);
    const bool results[] = {std::isfinite(value),
                            kind == FP_INFINITE,
                            kind != FP_NAN,
                            kind == FP_NAN,
                            kind == FP_NORMAL || kind == FP_ZERO,
                            kind == FP_SUBNORMAL};
    return results[test];
  };
  return decoder.require({"f32", "f64"}) == 0
             ? lanewise<bool, float>(decoder, holds)
             : lanewise<bool, double>(decoder, holds);
}

} // namespace

void addMoveOpcodes(OpcodeTable &table) {
  table["mov"] = decodeMove;
  table["selp"] = decodeSelect;
  table["setp"] = decodeSetPredicate;
  table["set"] = decodeSet;
  table["testp"] = decodeTest;
}

} // namespace gradfuse::sim
