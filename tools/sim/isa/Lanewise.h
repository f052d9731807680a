// Instructions that compute one result in each lane from that lane's operands.
#pragma once

#include "tools/sim/isa/Decoder.h"

#include <utility>

namespace gradfuse::sim {

template <class T>
constexpr Type kTypeOf =
    std::is_same_v<T, bool>
        ? kPred
        : Type{std::is_floating_point_v<T> ? Type::Float : Type::Bits,
               8 * sizeof(T)};

template <class Out, class... In, class Function, std::size_t... index>
Action lanewiseAt(Slot out, std::array<Slot, sizeof...(In)> in,
                  Function function, std::index_sequence<index...>) {
  return makeAction([=](Warp &warp, Mask lanes) {
    const Row *operands[] = {warp[in[index]]...};
    const Function compute = function;
    Row result[kRowsOf<Out>];
    GRADFUSE_SIM_SIMD
    for (unsigned lane = 0; lane < kLanes; ++lane)
      put<Out>(result, lane, compute(get<In>(operands[index], lane)...));
    for (unsigned row = 0; row < kRowsOf<Out>; ++row)
      assign(*warp[out + row], result[row], lanes);
  });
}

/// `function` also runs on the stale values of lanes that are switched off, so
/// it must be harmless on any input.
template <class Out, class... In, class Function>
Action lanewiseAt(Slot out, std::array<Slot, sizeof...(In)> in,
                  Function function) {
  return lanewiseAt<Out, In...>(out, in, function,
                                std::index_sequence_for<In...>());
}

/// The same, for the result and operands in the order written.
template <class Out, class... In, class Function>
Action lanewise(Decoder &decoder, Function function) {
  std::size_t next = 1;
  std::array<Slot, sizeof...(In)> in{decoder.source(next++, kTypeOf<In>)...};
  return lanewiseAt<Out, In...>(decoder.result(0, kTypeOf<Out>), in, function);
}

/// The same, where the registers of `type` may be narrower than those in use.
template <class Out, class... In, class Function>
Action lanewise(Decoder &decoder, Type type, Function function) {
  std::array<Slot, sizeof...(In)> in;
  for (std::size_t i = 0; i < in.size(); ++i)
    in[i] = decoder.source(i + 1, type);
  return lanewiseAt<Out, In...>(decoder.result(0, type), in, function);
}

/// Calls `visit` with a value of the unsigned type as wide as `type`.
template <class Visit>
Action withBits(Decoder &decoder, Type type, Visit visit) {
  switch (type.bits) {
  case 16:
    return visit(std::uint16_t{});
  case 32:
    return visit(std::uint32_t{});
  case 64:
    return visit(std::uint64_t{});
  default:
    decoder.refuse("unsupported type");
  }
}

/// The same, but signed if `type` is.
template <class Visit>
Action withInteger(Decoder &decoder, Type type, Visit visit) {
  return withBits(decoder, type, [&]<class T>(T) {
    return type.kind == Type::Signed ? visit(std::make_signed_t<T>{})
                                     : visit(T{});
  });
}

/// For operations whose low bits do not depend on the width: bits above a
/// narrow register's own are never looked at.
template <class Visit>
Action withWord(Type type, Visit visit) {
  return type.bits == 64 ? visit(std::uint64_t{}) : visit(std::uint32_t{});
}

} // namespace gradfuse::sim
