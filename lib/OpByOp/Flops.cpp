#include "lib/OpByOp/Flops.h"

#include "lib/OpByOp/PlainProgram.h"
#include "runtime/core/Errors.h"

using namespace mlir;

namespace gradfuse {

static int64_t countFlops(func::FuncOp func, const BoundSizes &sizes) {
  int64_t flops = 0;
  // In all three forms, each element on the left meets each column once.
  for (gf::MatmulOp gemm : func.getOps<gf::MatmulOp>())
    flops += 2 * sizes.evaluate(gf::getNumElements(gemm.getLhs()) *
                                gf::getSize(gemm.getResult(), -1));
  return flops;
}

Result<Flops> countFlops(const Source &source, const CompileOptions &options,
                         const NamedTensors &inputs) {
  const auto program = PlainProgram::load(source, options);
  GRADFUSE_TRY(program);
  const auto sizes = program->bind(inputs);
  GRADFUSE_TRY(sizes);
  const auto [forward, backward] = program->entry;
  return Flops{countFlops(forward, *sizes),
               backward ? countFlops(backward, *sizes) : 0};
}

} // namespace gradfuse
