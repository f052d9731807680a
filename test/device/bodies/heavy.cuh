// The heaviest epilogues of a mixture of experts. With one part: a gated
// activation's backward, which recomputes the activation and sums along rows.
// With two: its forward, and a sum of eight gathered rows on top.
#include "common/access.cuh"
#include "common/reducers.cuh"

struct Body {
  using Config = config::Gemm;
  static constexpr long long kColumns = Config::kColumns;

  const int *offsets;
  const int *indices;
  const gf::bf16 *saved; ///< [rows, 2, columns]
  gf::bf16 *wide;        ///< [rows, 2, columns]
  gf::bf16 *narrow;      ///< [rows, columns]
  float *rowSums;        ///< [column tiles, rows]
  long long rows;

  struct Partials {
    gf::Sum sum;
    __device__ void mergeLane(unsigned mask, int laneXor) {
      gf::mergeLane(sum, mask, laneXor);
    }
  };

  __device__ int offset(int group) const { return __ldg(offsets + group); }
  __device__ int gatherA(int, int row) const {
    return __ldg(indices + row) >> 3;
  }
  __device__ int gatherB(int term, int row) const { return gatherA(term, row); }

  __device__ void prefetch(int, int row, int column) const {
    if constexpr (Config::kParts == 1) {
      gf::prefetchToL2(saved + row * 2 * kColumns + column);
      gf::prefetchToL2(saved + row * 2 * kColumns + column + kColumns);
    }
  }

  __device__ void epilogue(int, int row, int column, const float (&acc)[1][8],
                           Partials &partials) const {
    float gate[8], up[8], activation[8], terms[8];
    gf::loadRun<8>(gate, saved + row * 2 * kColumns + column);
    gf::loadRun<8>(up, saved + row * 2 * kColumns + column + kColumns);
    const float scale = __ldg(indices + row);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float sigmoid = gf::divide(1.0F, 1.0F + expf(-gate[i]));
      const float silu = gf::roundTo<gf::bf16>(gate[i] * sigmoid);
      const float bent = tanhf(up[i]);
      const float cotangent = gf::roundTo<gf::bf16>(acc[0][i] * scale);
      activation[i] = gf::roundTo<gf::bf16>(silu * bent);
      terms[i] = activation[i] * acc[0][i];
      activation[i] *= scale;
      gate[i] = gf::roundTo<gf::bf16>(cotangent * bent) * sigmoid *
                (1.0F + gate[i] * (1.0F - sigmoid));
      up[i] = cotangent * silu * (1.0F - bent * bent);
    }
    partials.sum.add(terms);
    store(row, column, gate, up, activation);
  }

  __device__ void epilogue(int, int row, int column, const float (&acc)[2][8],
                           Partials &) const {
    float activation[8];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      activation[i] =
          gf::divide(acc[0][i], 1.0F + expf(-acc[0][i])) * acc[1][i];
#pragma unroll
    for (int slot = 0; slot < 8; ++slot) {
      const int source = __ldg(indices + (row ^ slot));
      float values[8];
      gf::loadRun<8>(values, saved + source * kColumns + column, source >= 0);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        activation[i] += values[i];
    }
    store(row, column, acc[0], acc[1], activation);
  }

  __device__ void store(int row, int column, const float (&gate)[8],
                        const float (&up)[8],
                        const float (&activation)[8]) const {
    gf::storeRun<8>(wide + row * 2 * kColumns + column, gate);
    gf::storeRun<8>(wide + row * 2 * kColumns + column + kColumns, up);
    gf::storeRun<8>(narrow + row * kColumns + column, activation);
  }

  __device__ void finishRow(int row, int columnTile,
                            const Partials &partials) const {
    rowSums[columnTile * rows + row] = partials.sum.total;
  }
};
