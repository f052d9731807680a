// Element types, their roundings, and the scalar maths of generated code.
#pragma once

namespace gf {

using int64 = long long;
using uint64 = unsigned long long;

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

template <class To, class From>
__device__ inline To bitCast(From value) {
  To result;
  memcpy(&result, &value, sizeof(To));
  return result;
}

// C++ leaves a conversion out of range undefined. These two saturate, and take
// NaN to 0. A `bool` stands for an integer of one bit.
template <class T>
__device__ inline T toSigned(float value) {
  if constexpr (sizeof(T) == 1)
    return value <= -1.0F;
  else if constexpr (sizeof(T) == 4)
    return isnan(value) ? 0 : __float2int_rz(value);
  else
    return isnan(value) ? 0 : __float2ll_rz(value);
}
template <class T>
__device__ inline T toUnsigned(float value) {
  if constexpr (sizeof(T) == 1)
    return value >= 1.0F;
  else if constexpr (sizeof(T) == 4)
    return isnan(value) ? 0 : __float2uint_rz(value);
  else
    return isnan(value) ? 0 : __float2ull_rz(value);
}

/// `rhs`, or 1 where C++ leaves the division undefined.
template <class T>
__device__ inline T safeDivisor(T lhs, T rhs) {
  constexpr bool kIsSigned = T(-1) < T(1);
  constexpr T kLeast = T(1) << (8 * sizeof(T) - 1);
  return rhs == 0 || (kIsSigned && lhs == kLeast && rhs == T(-1)) ? 1 : rhs;
}

template <class T>
__device__ inline T quotient(T lhs, T rhs) {
  return lhs / safeDivisor(lhs, rhs);
}
template <class T>
__device__ inline T modulo(T lhs, T rhs) {
  return lhs % safeDivisor(lhs, rhs);
}
template <class T>
__device__ inline T floorDivide(T lhs, T rhs) {
  return quotient(lhs, rhs) - (modulo(lhs, rhs) != 0 && (lhs > 0) != (rhs > 0));
}
template <class T>
__device__ inline T ceilDivide(T lhs, T rhs) {
  return quotient(lhs, rhs) + (modulo(lhs, rhs) != 0 && (lhs > 0) == (rhs > 0));
}

template <class T>
__device__ inline T highProduct(T lhs, T rhs) {
  constexpr bool kIsSigned = T(-1) < T(1);
  if constexpr (sizeof(T) == 4)
    return kIsSigned ? __mulhi(lhs, rhs) : __umulhi(lhs, rhs);
  else
    return kIsSigned ? __mul64hi(lhs, rhs) : __umul64hi(lhs, rhs);
}

/// The sign comes from the exponent itself, which a float may not hold exactly.
template <class T>
__device__ inline float power(float base, T exponent) {
  const float magnitude = powf(fabsf(base), static_cast<float>(exponent));
  return exponent & 1 ? copysignf(magnitude, base) : magnitude;
}
template <class T>
__device__ inline T power(T base, T exponent) {
  if (exponent < 0)
    return base != 1 && base != -1 ? 0 : exponent & 1 ? base : 1;
  uint64 result = 1;
  for (uint64 square = base; exponent != 0; exponent >>= 1, square *= square)
    if (exponent & 1)
      result *= square;
  return result;
}

} // namespace gf
