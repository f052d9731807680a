// Adds each sum to zeroed memory, marked with its group, so that a run that is
// missed, repeated or given the wrong group shows.
#include "common/access.cuh"
#include "common/reducers.cuh"

struct Body {
  using Config = config::Gemm;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kColumnTiles =
      (Config::kColumns * Config::kParts - 1) / Config::kTileN + 1;

  const int *offsets;
  const int *indices; ///< [2, indexStride], for A and for B.
  float *sums;        ///< [groups along K, rows, parts, columns]
  float *rowSums;     ///< [rows, column tiles]
  long long rows, indexStride;

  struct Partials {
    gf::Sum sum;
    __device__ void add(const auto &terms, int count) {
      addFirst(sum, terms, 0, count);
    }
    __device__ void mergeLane(unsigned mask, int laneXor) {
      gf::mergeLane(sum, mask, laneXor);
    }
  };

  __device__ int offset(int group) const { return offsets[group]; }
  __device__ int gatherA(int term, int row) const {
    return indices[term * 2 * indexStride + row];
  }
  __device__ int gatherB(int term, int row) const {
    return indices[(term * 2 + 1) * indexStride + row];
  }

  __device__ void epilogue(int group, int row, int column,
                           const float (&acc)[Config::kParts][kLanes],
                           Partials &partials) const {
    const long long first = Config::kRagged == gf::Ragged::K ? group * rows : 0;
#pragma unroll
    for (int part = 0; part < Config::kParts; ++part) {
      float *run = sums + column +
                   ((first + row) * Config::kParts + part) * Config::kColumns;
      constexpr int kStep = kLanes < 4 ? kLanes : 4;
      float values[kLanes];
      gf::loadRun<kStep>(values, run);
#pragma unroll
      for (int i = 0; i < kLanes; ++i)
        values[i] += acc[part][i] + (group + 0.5F) * 4099.0F;
      gf::storeRun<kStep>(run, values);
      partials.sum.add(acc[part]);
    }
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  /// The same in registers, where TMA does the adding.
  __device__ auto atRow(int group, int) const {
    return gf::rowBody([=](int, const unsigned (*)[2],
                           const float (&acc)[Config::kParts][2],
                           const Partials &, const unsigned *, unsigned *out,
                           float (*terms)[2]) {
      terms[0][0] = terms[0][1] = 0;
#pragma unroll
      for (int i = 0; i < Config::kParts * 2; ++i) {
        out[i] = __float_as_uint(acc[i / 2][i % 2] + (group + 0.5F) * 4099.0F);
        terms[0][i % 2] += acc[i / 2][i % 2];
      }
    });
  }
#endif

  __device__ void finishRow(int row, int columnTile,
                            const Partials &partials) const {
    rowSums[static_cast<long long>(row) * kColumnTiles + columnTile] +=
        partials.sum.total + 0.5F;
  }
};
