// What the trusted ops share with the checked ops that decompose into them.
#pragma once

#include "dialect/Graph/Builder.h"
#include "dialect/Interfaces/Rules.h"

namespace mlir::gf {

/// The most keys that i32 offsets can be indexed by.
constexpr int64_t kMaxKeys = INT32_MAX - 1;

void stateGatherRules(Rules &rules, const Named &source, const Named &index,
                      const Named &result);
void stateAlongRules(Rules &rules, const Named &source, const Named &index,
                     const Named &result);
// These take the operands and results of `op` in the trusted op's order.
void stateSortRules(Rules &rules, Operation *op);
void stateGroupOfRowRules(Rules &rules, Operation *op);
void stateSegmentSumRules(Rules &rules, Operation *op);
void stateMatmulRules(Rules &rules, Operation *op, bool transposeLhs,
                      bool transposeRhs);

/// The transpose of a gather from a tensor of `sizes`: each of its rows sums
/// the `rows` whose index names it. It is f32 unless there is nothing to sum.
Value sumByIndex(GraphBuilder &g, Value rows, Value index,
                 ArrayRef<Size> sizes);

/// The transpose of a gather along the last axis, of `width` columns: each
/// column sums the cotangents of the indices that name it.
Value spreadAlong(GraphBuilder &g, Value dy, Value index, const Size &width);

} // namespace mlir::gf
