// Element types, their roundings, and the scalar maths of generated code.
#pragma once

namespace gf {

struct bf16 {
  unsigned short bits;
};
struct f16 {
  unsigned short bits;
};

__device__ inline float nan() { return __int_as_float(0x7fffffff); }
__device__ inline float infinity() { return __int_as_float(0x7f800000); }
constexpr float kLargestFloat = 3.40282347e38F;

/// Rounds two floats to nearest even; `low` lands in the low half.
template <class T>
__device__ unsigned packPair(float low, float high);
template <>
__device__ inline unsigned packPair<bf16>(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
template <>
__device__ inline unsigned packPair<f16>(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(bf16 value) {
  return __uint_as_float(static_cast<unsigned>(value.bits) << 16);
}
__device__ inline float widen(f16 value) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
}

template <class T>
__device__ inline T narrow(float value) {
  return {static_cast<unsigned short>(packPair<T>(value, 0.0F))};
}

/// The nearest T, as a float.
template <class T>
__device__ inline float roundTo(float value) {
  return widen(narrow<T>(value));
}
template <>
__device__ inline float roundTo<bf16>(float value) {
  return __uint_as_float(packPair<bf16>(0.0F, value));
}

/// Never merged into a fused multiply-add, so that a value has the same bits
/// in every kernel that computes it.
__device__ inline float mul(float lhs, float rhs) {
  return __fmul_rn(lhs, rhs);
}

/// Within one unit in the last place.
__device__ inline float reciprocal(float value) {
  float result;
  asm("rcp.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

/// Errs in proportion to its argument, as the rounding of that argument already
/// did, and gives 0 for a subnormal.
__device__ inline float fastExp(float value) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;"
      : "=f"(result)
      : "f"(mul(value, 1.44269504F)));
  return result;
}

/// 1 / (1 + exp(value)) in 4 instructions and not 14: the sum is never
/// subnormal, so nothing needs scaling. A subnormal result becomes 0.
__device__ inline float reciprocalOfOnePlusExp(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(1.0F + fastExp(value)));
  return result;
}

/// A full-range estimate and one Newton step: exact where the quotient is a
/// float, without the subroutine call that IEEE division costs.
__device__ inline float divide(float lhs, float rhs) {
  float estimate;
  asm("div.full.f32 %0, %1, %2;" : "=f"(estimate) : "f"(lhs), "f"(rhs));
  const float refined =
      fmaf(fmaf(-rhs, estimate, lhs), reciprocal(rhs), estimate);
  return fabsf(refined) < infinity() && refined != 0.0F ? refined : estimate;
}

/// Unlike fmaxf and fminf, these pass NaN on.
__device__ inline float maximum(float lhs, float rhs) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(lhs), "f"(rhs));
  return result;
}
__device__ inline float minimum(float lhs, float rhs) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(lhs), "f"(rhs));
  return result;
}

template <class T>
__device__ inline T floorDivide(T lhs, T rhs) {
  const T quotient = lhs / rhs;
  return quotient - (quotient * rhs != lhs && (lhs < 0) != (rhs < 0));
}

template <class T>
__device__ inline T floorModulo(T lhs, T rhs) {
  return lhs - floorDivide(lhs, rhs) * rhs;
}

} // namespace gf
