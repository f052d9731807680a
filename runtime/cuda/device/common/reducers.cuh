// Running reductions. Each starts as its identity, takes a run of values at a
// time, and merges with another of its kind. Their loops take indices, because
// NVRTC may leave a range's loop rolled, and its values on the stack.
#pragma once

#include "common/numeric.cuh"

namespace gf {

/// `Combiner` has the static methods `identity()` and `combine(lhs, rhs)`.
template <class Combiner>
struct Fold {
  float total = Combiner::identity();

  __device__ static float neutralTerm() { return Combiner::identity(); }
  template <int N>
  __device__ void add(const float (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i)
      total = Combiner::combine(total, values[i]);
  }
  __device__ void merge(const Fold &other) {
    total = Combiner::combine(total, other.total);
  }
};

struct Plus {
  __device__ static float identity() { return 0.0F; }
  __device__ static float combine(float lhs, float rhs) { return lhs + rhs; }
};
using Sum = Fold<Plus>;

struct Larger {
  __device__ static float identity() { return -infinity(); }
  __device__ static float combine(float lhs, float rhs) {
    return maximum(lhs, rhs);
  }
};

using Max = Fold<Larger>;

/// A softmax's maximum and its sum of exp(x - maximum), in one pass. The
/// maximum stays finite, so that no step takes infinity from infinity.
struct Softmax {
  float largest = -kLargestFloat;
  float total = 0.0F;

  __device__ static float neutralTerm() { return -infinity(); }
  template <int N>
  __device__ void add(const float (&values)[N]) {
    float next = largest;
#pragma unroll
    for (int i = 0; i < N; ++i)
      next = fmaxf(next, values[i]);
    rebase(fminf(next, kLargestFloat));
#pragma unroll
    for (int i = 0; i < N; ++i)
      total += fastExp(values[i] - largest);
  }
  __device__ void merge(Softmax other) {
    const float next = fmaxf(largest, other.largest);
    rebase(next);
    other.rebase(next);
    total += other.total;
  }

private:
  // The fast exponential errs in proportion to its argument, which here is
  // large only for terms too small to count.
  __device__ void rebase(float next) {
    total = mul(total, fastExp(largest - next));
    largest = next;
  }
};

/// Merges `reducer` with that of the lane whose number differs by `laneXor`.
/// Both lanes end with the same bits, since every merge commutes.
template <class Reducer>
__device__ inline void mergeLane(Reducer &reducer, unsigned mask, int laneXor) {
  unsigned words[sizeof(Reducer) / sizeof(unsigned)];
  memcpy(words, &reducer, sizeof(reducer));
#pragma unroll
  for (unsigned &word : words)
    word = __shfl_xor_sync(mask, word, laneXor);
  Reducer other;
  memcpy(&other, words, sizeof(other));
  reducer.merge(other);
}

} // namespace gf
