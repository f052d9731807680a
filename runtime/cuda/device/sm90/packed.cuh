// Two 16-bit floats in one word, and sm_90's arithmetic on both at once.
//
// Each operation gives the bits that the same one in f32, rounded to the type,
// would: f32 has more than twice the digits, so rounding twice does no harm.
#pragma once

#include "common/numeric.cuh"

namespace gf {

/// The low element of a pair, or with `kHalf` 1 the high one.
template <class T, int kHalf>
__device__ inline float unpackPair(unsigned pair) {
  return widen(T{static_cast<unsigned short>(pair >> kHalf * 16)});
}
template <>
__device__ inline float unpackPair<bf16, 1>(unsigned pair) {
  return __uint_as_float(pair & 0xffff0000U);
}

#define GF_DEFINE_PACKED(NAME)                                                 \
  __device__ inline unsigned NAME##Pairs(bf16, unsigned lhs, unsigned rhs) {   \
    asm(#NAME ".rn.bf16x2 %0, %0, %1;" : "+r"(lhs) : "r"(rhs));                \
    return lhs;                                                                \
  }                                                                            \
  __device__ inline unsigned NAME##Pairs(f16, unsigned lhs, unsigned rhs) {    \
    asm(#NAME ".rn.f16x2 %0, %0, %1;" : "+r"(lhs) : "r"(rhs));                 \
    return lhs;                                                                \
  }
GF_DEFINE_PACKED(add)
GF_DEFINE_PACKED(sub)
GF_DEFINE_PACKED(mul)
#undef GF_DEFINE_PACKED

} // namespace gf
