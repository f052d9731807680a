// The GEMMs of a mixture-of-experts layer, for bodies/heavy.cuh.
#pragma once

#include "lib/Target/CUDA/Gemm.h"

#include <array>

namespace gradfuse::test {

/// By default, Qwen3-30B-A3B's layer at 32,768 tokens.
struct Layer {
  int64_t rows = 262144, experts = 128, hidden = 2048, inner = 768;
  DType type = DType::BF16;

  /// gather(X) W1ᵀ, in two parts.
  cuda::GemmProblem up() const {
    const cuda::MatrixOperand gate{.rowStride = hidden,
                                   .groupStride = 2 * inner * hidden};
    cuda::MatrixOperand linear = gate;
    linear.offset = inner * hidden;
    cuda::GemmProblem problem = alongM(
        {hidden, {.rowStride = hidden, .gathered = true}, {gate, linear}});
    problem.parts = 2;
    return problem;
  }

  /// gather(dO) W2, with a sum along each row.
  cuda::GemmProblem activationGradient() const {
    cuda::GemmProblem problem = alongM({hidden,
                                        {.rowStride = hidden, .gathered = true},
                                        {{.rowStride = inner,
                                          .groupStride = inner * hidden,
                                          .kContiguous = false}}});
    problem.reducesRows = true;
    problem.epilogueBytes = 10;
    problem.epilogueOps = 20;
    return problem;
  }

  /// A W2ᵀ.
  cuda::GemmProblem down() const {
    cuda::GemmProblem problem =
        alongM({inner,
                {.rowStride = inner},
                {{.rowStride = inner, .groupStride = inner * hidden}}});
    problem.n = hidden;
    problem.epilogueBytes = 2;
    return problem;
  }

  /// dHᵀ gather(X).
  cuda::GemmProblem weightGradient() const {
    return {.type = type,
            .ragged = cuda::Ragged::K,
            .groups = experts,
            .m = 2 * inner,
            .n = hidden,
            .terms = {{rows,
                       {.rowStride = 2 * inner, .kContiguous = false},
                       {{.rowStride = hidden,
                         .kContiguous = false,
                         .gathered = true}}}},
            .lanes = 8,
            .epilogueBytes = 2,
            .typicalM = 2 * inner,
            .typicalK = rows};
  }

private:
  cuda::GemmProblem alongM(const cuda::GemmTerm &term) const {
    return {.type = type,
            .ragged = cuda::Ragged::M,
            .groups = experts,
            .m = rows,
            .n = inner,
            .terms = {term},
            .lanes = 8,
            .epilogueBytes = 6,
            .typicalM = rows,
            .typicalK = *term.k.asConstant()};
  }
};

/// The fields of bodies/heavy.cuh, given its six buffers in order.
inline std::vector<cuda::Parameter>
heavyFields(const std::array<plan::View, 6> &views, int64_t rows) {
  return {{"const int *", "offsets", views[0]},
          {"const int *", "indices", views[1]},
          {"const gf::bf16 *", "saved", views[2]},
          {"gf::bf16 *", "wide", views[3]},
          {"gf::bf16 *", "narrow", views[4]},
          {"float *", "rowSums", views[5]},
          {"long long", "rows", plan::SizeExpr(rows)}};
}

} // namespace gradfuse::test
