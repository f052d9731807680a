// Plans written by hand, so that the runtime's tests need no compiler.
#pragma once

#include "runtime/core/PlanData.h"

#include <cstdint>
#include <vector>

namespace gradfuse::test {

constexpr int64_t kWidth = 4;

/// With h = x * w for x[?, kWidth] and w[kWidth], y = h * h. Each of ids[?]
/// must be 0 or more. Forward is two launches that save h. Backward is three:
/// one that both gradients need, and one for each.
plan::PlanData squarePlan();

namespace square {
enum Tensor { X, W, Ids, Y, GradY, GradX, GradW };
/// The first seven buffers are the tensors.
enum Buffer { H = GradW + 1, ForwardScratch, BackwardScratch };
} // namespace square

/// out = in, byte by byte.
plan::PlanData identityPlan(DType type, const std::vector<int64_t> &shape);

/// Appends a tensor, and a buffer that stands for it.
void addTensor(plan::PlanData &plan, plan::TensorSpec spec);

/// A launch of 32-thread blocks over `count` items, with the buffers as its
/// first arguments and `count` as the next.
plan::Launch launchOver(int kernel, const plan::SizeExpr &count,
                        const std::vector<int> &reads,
                        const std::vector<int> &writes);

/// A kernel that runs `body` for each `i` below its parameter `n`.
plan::Kernel loopKernel(const std::string &name, const std::string &parameters,
                        const std::string &body);

} // namespace gradfuse::test
