// x w[:n], x w[n:] = (x w)[:, :n], (x w)[:, n:]. The weight's gradient is then
// one GEMM's result, and is not put together from pieces.
#include "dialect/Graph/Builder.h"
#include "dialect/Graph/Signature.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/OpProperties.h"

namespace mlir::gf {

#define GEN_PASS_DEF_JOINGEMMSPASS
#include "passes/Passes.h.inc"

/// The slice of `gemm`'s weight, if that is a run of its columns and serves
/// nothing else.
static SliceOp matchColumns(MatmulOp gemm) {
  auto slice = gemm ? gemm.getRhs().getDefiningOp<SliceOp>() : nullptr;
  return slice && slice->hasOneUse() && slice.getStep() == 1 &&
                 !gemm.getTransposeLhs() &&
                 slice.getAxis() == getRank(slice) - 1 - gemm.getTransposeRhs()
             ? slice
             : nullptr;
}

/// The GEMMs like `first` that cover its weight once, by their first columns.
static SmallVector<MatmulOp> findPieces(MatmulOp first) {
  SliceOp own = matchColumns(first);
  if (!own || own.getBegin() != 0)
    return {};
  const Value weight = own.getX();
  SmallVector<MatmulOp> pieces{first};
  for (Size next = getSize(first.getResult(), 1);
       next != getSize(weight, own.getAxis());
       next = next + getSize(pieces.back().getResult(), 1)) {
    const auto users = first.getLhs().getUsers();
    const auto found = llvm::find_if(users, [&](Operation *user) {
      auto gemm = dyn_cast<MatmulOp>(user);
      SliceOp slice = matchColumns(gemm);
      return slice && slice.getX() == weight && slice.getBegin() == next &&
             !isEmpty(slice) && gemm.getLhs() == first.getLhs() &&
             gemm.getOffsets() == first.getOffsets() &&
             gemm.getTransposeRhs() == first.getTransposeRhs();
    });
    if (found == users.end())
      return {};
    pieces.push_back(cast<MatmulOp>(*found));
  }
  return pieces;
}

static void join(ArrayRef<MatmulOp> pieces) {
  MatmulOp first = *llvm::min_element(
      pieces, [](MatmulOp a, MatmulOp b) { return a->isBeforeInBlock(b); });
  OpBuilder builder(first);
  GraphBuilder g(builder, first);
  const Value whole =
      g.matmul(first.getLhs(), matchColumns(first).getX(), first.getOffsets(),
               false, first.getTransposeRhs());
  Size begin = 0;
  for (MatmulOp piece : pieces) {
    const Size end = begin + getSize(piece.getResult(), 1);
    // A rounding comes before the slice, so that the gradients join in that
    // type.
    auto rounded = piece->hasOneUse()
                       ? dyn_cast<ConvertOp>(*piece->user_begin())
                       : nullptr;
    Value old = rounded ? Value(rounded) : piece;
    old.replaceAllUsesWith(
        g.slice(g.convert(whole, getElementType(old)), 1, begin, end));
    begin = end;
  }
}

static void joinGemms(Block &block) {
  for (MatmulOp gemm : llvm::to_vector(block.getOps<MatmulOp>()))
    if (const SmallVector<MatmulOp> pieces = findPieces(gemm);
        pieces.size() > 1)
      join(pieces);
  eraseDeadOps(block);
}

namespace {

struct JoinGemmsPass : impl::JoinGemmsPassBase<JoinGemmsPass> {
  void runOnOperation() override {
    if (failed(rewriteForwards(getOperation(), getArgument(), joinGemms)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
