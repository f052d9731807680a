#include "lib/Target/CUDA/CudaTarget.h"

#include "lib/Target/CUDA/Sort.h"
#include "lib/Target/CUDA/Tiles.h"

#include <numeric>

namespace mlir::gf {

namespace cuda = gradfuse::cuda;
using gradfuse::plan::SizeExpr;

cuda::GemmProblem describeGemm(const GemmOp::Properties &gemm, Type elementType,
                               function_ref<SizeExpr(const Size &)> toExpr) {
  const auto ifDynamic = [&](const Size &size) {
    return size.isStatic() ? std::nullopt : std::optional(toExpr(size));
  };
  const Size n = gemm.n.getSize(), groups = gemm.groups.getSize();
  cuda::GemmProblem problem{
      .type = getDType(elementType),
      .ragged = gemm.ragged_m   ? cuda::Ragged::M
                : gemm.ragged_k ? cuda::Ragged::K
                                : cuda::Ragged::None,
      .groups = groups.getHint(),
      .m = toExpr(gemm.m.getSize()),
      .n = n.getHint(),
      .parts = static_cast<int>(gemm.parts.getInt()),
      .interleaved = gemm.interleaved != nullptr,
      .lanes = std::gcd(static_cast<int>(n.getFactor() % 8), 8),
      .reducesRows = !gemm.reducers.empty(),
      .typicalM = gemm.m.getSize().getHint(),
      .even = gemm.even != nullptr,
      .dynamicGroups = ifDynamic(groups),
      .dynamicN = ifDynamic(n)};
  auto layout = gemm.layouts.getAsRange<LayoutAttr>().begin();
  const auto nextOperand = [&] {
    const LayoutAttr next = *layout++;
    const Size &offset = next.getOffset(), &row = next.getRowStride(),
               &group = next.getGroupStride();
    cuda::MatrixOperand matrix{.offset = offset.getFactor(),
                               .rowStride = row.getFactor(),
                               .groupStride = group.getFactor(),
                               .kContiguous = next.getKContiguous(),
                               .gathered = next.getGathered(),
                               .decoded = next.getDecoded()};
    if (!matrix.decoded &&
        (!offset.isStatic() || !row.isStatic() || !group.isStatic()))
      matrix.dynamic = {toExpr(offset), toExpr(row), toExpr(group)};
    return matrix;
  };
  for (const SizeAttr k : gemm.ks.getAsRange<SizeAttr>()) {
    cuda::GemmTerm term{toExpr(k.getSize()), nextOperand()};
    for (int part = 0; part < (problem.interleaved ? 1 : problem.parts); ++part)
      term.b.push_back(nextOperand());
    problem.terms.push_back(std::move(term));
    problem.typicalK += k.getSize().getHint();
  }
  return problem;
}

namespace {

class CudaTarget : public TargetInfo {
public:
  explicit CudaTarget(cuda::GemmOptions gemms) : options(std::move(gemms)) {
    // It takes thousands of rows to fill a GPU.
    chunkBytes = 640 << 20;
    // Who pays for a weight's gradient in forward is after speed, and each
    // chunk reads and writes that gradient once.
    hoistedChunkBytes = 2 * chunkBytes;
    wave = {.tiles = cuda::describeGpu(options.target).multiprocessors,
            .tileRows = 128,
            .tileColumns = 256};
  }

  GemmTile chooseTile(const GemmRequest &request) const override {
    // The choice depends on which sizes are dynamic, and not on their symbols.
    cuda::GemmProblem problem =
        describeGemm(request.gemm, request.elementType, [](const Size &size) {
          return size.isStatic() ? size.getStatic()
                                 : SizeExpr::symbol(0) * size.getFactor();
        });
    problem.epilogueBytes = request.epilogueBytes;
    problem.epilogueOps = request.epilogueOps;
    const cuda::TileChoice choice = cuda::chooseTile(problem, options);
    return {choice.name, choice.columns, choice.splitsOfK, choice.note};
  }

  Size countSortScratch(const Size &numKeys) const override {
    if (numKeys.isStatic())
      return cuda::sortScratchElements(numKeys.getStatic());
    return numKeys * cuda::kSortScratchPerKey +
           cuda::sortScratchElements(cuda::kManyKeys);
  }

private:
  cuda::GemmOptions options;
};

} // namespace

std::unique_ptr<TargetInfo> createCudaTargetInfo(cuda::GemmOptions options) {
  return std::make_unique<CudaTarget>(std::move(options));
}

} // namespace mlir::gf
