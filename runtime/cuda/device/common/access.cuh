// Loads and stores of generated code. Floats of any width travel as `float`.
#pragma once

#include "common/numeric.cuh"

namespace gf {

/// A mask in memory: any byte but 0 is true.
struct mask {
  unsigned char byte;
};

/// An element of a storage type, which scalar code sees as a number below 256.
struct byte {
  unsigned char bits;

  byte() = default;
  __device__ explicit byte(int value) : bits(value) {}
};

__device__ inline bool widen(mask value) { return value.byte != 0; }
__device__ inline int widen(byte value) { return value.bits; }
__device__ inline int widen(int value) { return value; }
__device__ inline long long widen(long long value) { return value; }

template <class T>
using Wide = decltype(widen(T{}));

namespace detail {

template <int Bytes>
struct Word;
template <>
struct Word<1> {
  using Type = unsigned char;
};
template <>
struct Word<2> {
  using Type = unsigned short;
};
template <>
struct Word<4> {
  using Type = unsigned;
};
template <>
struct Word<8> {
  using Type = uint2;
};
template <>
struct Word<16> {
  using Type = uint4;
};

// A pointer to const promises that the kernel does not write the tensor.
template <class W, class T>
__device__ inline W loadWord(const T *address) {
  return __ldg(reinterpret_cast<const W *>(address));
}
template <class W, class T>
__device__ inline W loadWord(T *address) {
  return *reinterpret_cast<const W *>(address);
}

// NVRTC splits a plain store of a vector whose words were computed one by one.
template <class W>
__device__ inline void storeWord(void *address, W word) {
  if constexpr (sizeof(W) == 16)
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address),
                 "r"(word.x), "r"(word.y), "r"(word.z), "r"(word.w)
                 : "memory");
  else if constexpr (sizeof(W) == 8)
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(address), "r"(word.x),
                 "r"(word.y)
                 : "memory");
  else
    *static_cast<W *>(address) = word;
}

template <class T>
__device__ inline void unpack(Wide<T> *values, const T *stored, int count) {
#pragma unroll
  for (int i = 0; i < count; ++i)
    values[i] = widen(stored[i]);
}

// One shift or one mask for each element of a pair.
template <>
__device__ inline void unpack(float *values, const bf16 *stored, int count) {
  if (count == 1)
    values[0] = widen(stored[0]);
#pragma unroll
  for (int i = 0; i + 1 < count; i += 2) {
    unsigned pair;
    memcpy(&pair, stored + i, sizeof(pair));
    values[i] = __uint_as_float(pair << 16);
    values[i + 1] = __uint_as_float(pair & 0xffff0000U);
  }
}

template <class T>
__device__ inline void pack(T *stored, const Wide<T> *values, int count) {
#pragma unroll
  for (int i = 0; i < count; ++i) {
    if constexpr (sizeof(T) != 2) {
      stored[i] = T{values[i]};
    } else if (count == 1) {
      stored[0] = narrow<T>(values[0]);
    } else if (i % 2 == 0) {
      const unsigned pair = packPair<T>(values[i], values[i + 1]);
      memcpy(stored + i, &pair, sizeof(pair));
    }
  }
}

template <class T>
struct Unqualified {
  using Type = T;
};
template <class T>
struct Unqualified<const T> {
  using Type = T;
};

} // namespace detail

/// Loads N consecutive elements, `Step` with each instruction. `address` is
/// aligned to `Step` elements. Gives zeros, and reads nothing, unless `live`.
template <int Step, int N, class T>
__device__ inline void loadRun(Wide<T> (&values)[N], T *address,
                               bool live = true) {
  using Element = typename detail::Unqualified<T>::Type;
  using Word = typename detail::Word<Step * sizeof(T)>::Type;
#pragma unroll
  for (int i = 0; i < N; i += Step) {
    const Word word = live ? detail::loadWord<Word>(address + i) : Word{};
    Element stored[Step];
    memcpy(stored, &word, sizeof(word));
    detail::unpack(values + i, stored, Step);
  }
}

template <int Step, int N, class T>
__device__ inline void storeRun(T *address, const Wide<T> (&values)[N]) {
  using Word = typename detail::Word<Step * sizeof(T)>::Type;
#pragma unroll
  for (int i = 0; i < N; i += Step) {
    T stored[Step];
    detail::pack(stored, values + i, Step);
    Word word;
    memcpy(&word, stored, sizeof(word));
    detail::storeWord(address + i, word);
  }
}

template <class T>
__device__ inline Wide<T> load(T *address, bool live = true) {
  Wide<T> value[1];
  loadRun<1>(value, address, live);
  return value[0];
}

template <class T>
__device__ inline void store(T *address, Wide<T> value) {
  storeRun<1>(address, {value});
}

} // namespace gf
