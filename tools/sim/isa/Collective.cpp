// Instructions that exchange values among the lanes of a warp.
#include "tools/sim/isa/Decoder.h"

#include <utility>

namespace gradfuse::sim {
namespace {

using U32 = std::uint32_t;

/// The result, and the predicate that may follow it after a bar.
std::pair<Slot, Slot> resultAndPredicate(Decoder &decoder) {
  const ptx::Operand &operand = decoder.operand(0);
  if (operand.kind != ptx::Operand::List)
    return {decoder.result(operand, kB32), decoder.layout.sinkSlot()};
  auto both = decoder.items(operand, 2);
  return {decoder.result(both[0], kB32), decoder.result(both[1], kPred)};
}

Action decodeShuffle(Decoder &decoder) {
  enum Mode : std::uint8_t { Up, Down, Butterfly, Index };
  decoder.require({"sync"});
  decoder.require({"b32"});
  int mode = decoder.require({"up", "down", "bfly", "idx"});
  Slot value = decoder.source(1, kB32), offset = decoder.source(2, kB32);
  Slot bounds = decoder.source(3, kB32), members = decoder.gatherMembers(4);
  return makeAction(
      [=, out = resultAndPredicate(decoder)](Warp &warp, Mask lanes) {
        Row result, inRange;
        for (int lane = 0; lane < int{kLanes}; ++lane) {
          int by = warp[offset]->lane[lane] & 31;
          U32 packed = warp[bounds]->lane[lane];
          int segment = packed >> 8 & 31, first = lane & segment;
          int bound = first | (packed & 31 & ~segment);
          int from = mode == Up          ? lane - by
                     : mode == Down      ? lane + by
                     : mode == Butterfly ? lane ^ by
                                         : first | (by & ~segment);
          inRange.lane[lane] = mode == Up ? from >= bound : from <= bound;
          from = inRange.lane[lane] ? from : lane;
          bool takesPart = hasLane(lanes & warp[members]->lane[lane], from);
          result.lane[lane] = takesPart ? warp[value]->lane[from] : kPoisonWord;
        }
        assign(*warp[out.first], result, lanes);
        assign(*warp[out.second], inRange, lanes);
      });
}

/// Gives each lane `compute(lane, group)`, where `group` is its fellow members.
template <class Compute>
void forEachGroup(Warp &warp, Mask lanes, Slot members, Slot out,
                  Compute compute) {
  Row result{};
  for (unsigned lane : EachLane{lanes})
    result.lane[lane] = compute(lane, warp[members]->lane[lane] & lanes);
  assign(*warp[out], result, lanes);
}

Action decodeVote(Decoder &decoder) {
  enum Mode : std::uint8_t { All, Any, Uniform, Ballot };
  decoder.require({"sync"});
  int mode = decoder.require({"all", "any", "uni", "ballot"});
  PredicateOperand vote = decoder.predicate(1);
  Slot members = decoder.gatherMembers(2);
  Slot out = decoder.result(0, decoder.takeType());
  return makeAction([=](Warp &warp, Mask lanes) {
    Mask votes = vote.lanes(warp);
    forEachGroup(warp, lanes, members, out, [&](unsigned, Mask group) -> U32 {
      Mask ayes = votes & group;
      return mode == Ballot ? ayes
             : mode == Any  ? ayes != 0
                            : ayes == group || (mode == Uniform && ayes == 0);
    });
  });
}

Action decodeMatch(Decoder &decoder) {
  decoder.require({"sync"});
  bool wantsAll = decoder.require({"any", "all"}) == 1;
  Type type = decoder.takeType();
  Slot low = decoder.source(1, type), high = low + (type.bits == 64);
  Slot members = decoder.gatherMembers(2);
  return makeAction(
      [=, out = resultAndPredicate(decoder)](Warp &warp, Mask lanes) {
        Row allMatch{};
        forEachGroup(
            warp, lanes, members, out.first, [&](unsigned lane, Mask group) {
              Mask same = 0;
              for (unsigned other : EachLane{group})
                same |= Mask{warp[low]->lane[other] == warp[low]->lane[lane] &&
                             warp[high]->lane[other] == warp[high]->lane[lane]}
                        << other;
              allMatch.lane[lane] = same == group;
              return wantsAll && same != group ? 0 : same;
            });
        assign(*warp[out.second], allMatch, lanes);
      });
}

Action decodeReduce(Decoder &decoder) {
  enum Mode : std::uint8_t { Add, Min, Max, And, Or, Xor };
  decoder.require({"sync"});
  int mode = decoder.require({"add", "min", "max", "and", "or", "xor"});
  // Flipping the sign bit makes signed values compare as unsigned ones.
  U32 flip = decoder.require({"s32", "u32", "b32"}) == 0 ? 1U << 31 : 0;
  Slot value = decoder.source(1, kB32), members = decoder.gatherMembers(2);
  return makeAction([=, out = decoder.result(0, kB32)](Warp &warp, Mask lanes) {
    Mask lastGroup = 0;
    U32 total = 0;
    forEachGroup(warp, lanes, members, out, [&](unsigned, Mask group) {
      if (std::exchange(lastGroup, group) == group)
        return total;
      total = warp[value]->lane[std::countr_zero(group)];
      for (unsigned other : EachLane{group & (group - 1)}) {
        U32 next = warp[value]->lane[other];
        bool isLess = (next ^ flip) < (total ^ flip);
        total = mode == Add               ? total + next
                : mode == And             ? total & next
                : mode == Or              ? total | next
                : mode == Xor             ? total ^ next
                : isLess == (mode == Min) ? next
                                          : total;
      }
      return total;
    });
  });
}

Action decodeElect(Decoder &decoder) {
  decoder.requireArch(90);
  decoder.require({"sync"});
  Slot members = decoder.gatherMembers(1);
  return makeAction([=, out = resultAndPredicate(decoder)](Warp &warp,
                                                           Mask lanes) {
    forEachGroup(warp, lanes, members, out.second,
                 [](unsigned lane, Mask group) {
                   return lane == unsigned(std::countr_zero(group));
                 });
    forEachGroup(warp, lanes, members, out.first,
                 [](unsigned, Mask group) { return std::countr_zero(group); });
  });
}

Action decodeActiveMask(Decoder &decoder) {
  return makeAction(
      [out = decoder.result(0, decoder.takeType())](Warp &warp, Mask lanes) {
        for (unsigned lane : EachLane{lanes})
          warp[out]->lane[lane] = lanes;
      });
}

} // namespace

void addCollectiveOpcodes(OpcodeTable &table) {
  table["shfl"] = decodeShuffle;
  table["vote"] = decodeVote;
  table["match"] = decodeMatch;
  table["redux"] = decodeReduce;
  table["elect"] = decodeElect;
  table["activemask"] = decodeActiveMask;
}

} // namespace gradfuse::sim
