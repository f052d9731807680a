// The segment kernel template: reduces each column over a run of rows, in a
// fixed order. A block takes one segment and one tile of columns.
//
//     struct Config {
//       static constexpr int kThreads = 256;

//       static constexpr int kLanes = 8;          // divides the columns
//       static constexpr int kColumnThreads = 32; // a power of two
//       using Reducer = gf::Sum;
//     };
//     struct Body {
//       int offset(int segment) const; // valid, or else all kPoisoned
//       void term(int row, int column, float (&values)[kLanes]) const;
//       void finish(int segment, int column, const float (&acc)[1][kLanes])
//       const;
//     };
#pragma once

#include "common/reducers.cuh"
#include "common/status.cuh"

namespace gf {

template <class Config, class Body>
__device__ void forEachSegment(const Body &body, int columns) {
  using Reducer = typename Config::Reducer;
  constexpr int kLanes = Config::kLanes;
  constexpr int kColumnThreads = Config::kColumnThreads;
  constexpr int kRowThreads = Config::kThreads / kColumnThreads;
  constexpr int kTileColumns = kColumnThreads * kLanes;
  const unsigned tiles = (columns - 1) / kTileColumns + 1;

  const int thread = static_cast<int>(threadIdx.x);
  const int segment = static_cast<int>(blockIdx.x / tiles);
  const int column = static_cast<int>(blockIdx.x % tiles) * kTileColumns +
                     thread % kColumnThreads * kLanes;
  const bool inside = column < columns;
  const int begin = body.offset(segment);
  const int length = inside ? body.offset(segment + 1) - begin : 0;

  Reducer reducers[kLanes];
#pragma unroll 2
  for (int i = thread / kColumnThreads; i < length; i += kRowThreads) {
    float values[kLanes];
    body.term(begin + i, column, values);
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane)
      reducers[lane].merge({values[lane]});
  }

  __shared__ float partials[kLanes][Config::kThreads];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane)
    partials[lane][thread] = reducers[lane].total;
  __syncthreads();
  if (thread >= kColumnThreads || !inside)
    return;

  float totals[1][kLanes];
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
#pragma unroll 8
    for (int other = 1; other < kRowThreads; ++other)
      reducers[lane].merge({partials[lane][other * kColumnThreads + thread]});
    totals[0][lane] = begin == kPoisoned ? nan() : reducers[lane].total;
  }
  body.finish(segment, column, totals);
}

} // namespace gf
