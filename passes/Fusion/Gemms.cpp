// How a product reads its operands, and the tile that it runs with.
#include "passes/Fusion/Fusion.h"
#include "passes/Fusion/GemmProblem.h"
#include "passes/Support/Sources.h"
#include "runtime/cpu/Abi.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <numeric>

namespace mlir::gf {

namespace cuda = gradfuse::cuda;
using gradfuse::plan::SizeExpr;

namespace {

/// Elements of `base`, at `offset` plus each coordinate times its stride.
struct Strided {
  Value base;
  int64_t offset = 0;
  SmallVector<int64_t> strides;
};

} // namespace

static Strided getDense(const Fusion &fusion, Value value) {
  SmallVector<int64_t> shape(getTensorType(value).getShape());
  shape.back() = fusion.pitches.lookup_or(value, shape.back());
  SmallVector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * shape[axis];
  return {stripReshapes(value), 0, strides};
}

static Strided peelViews(const Fusion &fusion, Value value) {
  if (auto transpose = value.getDefiningOp<TransposeOp>()) {
    Strided view = peelViews(fusion, transpose.getX());
    view.strides = applyPermutation(view.strides, transpose.getPermutation());
    return view;
  }
  if (auto slice = value.getDefiningOp<SliceOp>()) {
    Strided view = peelViews(fusion, slice.getX());
    view.offset += slice.getStart() * view.strides[slice.getAxis()];
    view.strides[slice.getAxis()] *= slice.getStep();
    return view;
  }
  return getDense(fusion, value);
}

/// `kIsLast` tells which of `operand`'s last two axes the product sums over.
static Matrix analyseMatrix(const Fusion &fusion, MatmulOp product,
                            Value operand, bool kIsLast, bool mayGather,
                            SmallVectorImpl<std::string> &notes) {
  Value index;
  if (auto gather = operand.getDefiningOp<GatherOp>();
      gather && mayGather && getRank(gather.getSource()) == 2 &&
      !isEmpty(gather.getSource()) && fusion.mayMix(gather, product)) {
    if (fusion.cleanGathers.contains(gather)) {
      index = gather.getIndex();
      operand = gather.getSource();
    } else {
      notes.push_back("not fused: " + describeSource(gather) +
                      " must give NaN for a bad index, which a product's loads "
                      "cannot; only the indices of gf.moe_plan are known good");
    }
  }

  Strided view = peelViews(fusion, operand);
  const size_t last = view.strides.size() - 1;
  // Only the token axis may be dynamic or gathered, so it stays the rows.
  const bool flipped = view.strides[last] != 1 && view.strides[last - 1] == 1 &&
                       !index && getTensorType(operand).hasStaticShape();
  if (!flipped && view.strides[last] != 1)
    view = getDense(fusion, operand);
  return {view.base,
          LayoutAttr::get(product.getContext(), view.offset,
                          view.strides[flipped ? last : last - 1],
                          last == 2 ? view.strides[0] : 0, kIsLast != flipped,
                          index != nullptr),
          index};
}

SmallVector<MatmulOp> getTerms(Operation *product) {
  if (!isa<GemmSumOp>(product))
    return {cast<MatmulOp>(product)};
  return llvm::map_to_vector(product->getOperands(), [](Value term) {
    return term.getDefiningOp<MatmulOp>();
  });
}

static void setLayouts(Group &group) {
  group.product.layouts =
      ArrayAttr::get(group.leaders.front()->getContext(),
                     llvm::map_to_vector(group.matrices,
                                         [](const Matrix &matrix) -> Attribute {
                                           return matrix.layout;
                                         }));
}

void analyseGemm(const Fusion &fusion, Group &group) {
  SmallVector<MatmulOp> terms = getTerms(group.leaders.front());
  MatmulOp first = terms.front();
  Builder builder(first.getContext());
  SmallVector<Attribute> ks;
  group.matrices.clear();
  for (MatmulOp term : terms) {
    const bool tokensAreK = term.getTransposeLhs();
    ks.push_back(SizeAttr::get(builder.getContext(),
                               getSize(term.getLhs(), tokensAreK ? 0 : 1)));
    group.matrices.push_back(analyseMatrix(fusion, term, term.getLhs(),
                                           !tokensAreK, true, group.notes));
    SmallVector<MatmulOp> parts{term};
    for (Operation *sibling : llvm::drop_begin(group.leaders))
      parts.push_back(cast<MatmulOp>(sibling));
    for (MatmulOp part : parts)
      group.matrices.push_back(
          analyseMatrix(fusion, part, part.getRhs(), part.getTransposeRhs(),
                        tokensAreK && !part.getTransposeRhs(), group.notes));
  }

  group.kind = Group::Kind::Gemm;
  group.offsets = first.getOffsets();
  group.columns = getNumColumns(first);
  GemmOp::Properties &product = group.product;
  product.m =
      SizeAttr::get(builder.getContext(), getSize(first.getResult(), -2));
  product.n = builder.getI64IntegerAttr(group.columns);
  product.ks = builder.getArrayAttr(ks);
  product.ragged_m = first.isRaggedM() ? builder.getUnitAttr() : nullptr;
  product.ragged_k = first.isRaggedK() ? builder.getUnitAttr() : nullptr;
  product.groups = builder.getI64IntegerAttr(
      group.offsets ? getNumColumns(group.offsets) - 1 : 1);
  product.parts = builder.getI64IntegerAttr(group.leaders.size());
  product.reducers = builder.getArrayAttr({});
  setLayouts(group);
}

void splitGemm(Group &group, Pieces pieces) {
  Builder builder(group.leaders.front()->getContext());
  group.columns /= pieces.count;
  group.product.n = builder.getI64IntegerAttr(group.columns);
  group.product.parts = builder.getI64IntegerAttr(pieces.count);
  if (pieces.interleaved) {
    group.product.interleaved = builder.getUnitAttr();
    return;
  }
  SmallVector<Matrix> matrices;
  for (size_t i = 0; i < group.matrices.size(); i += 2) {
    matrices.push_back(group.matrices[i]);
    const auto [base, b, index] = group.matrices[i + 1];
    const int64_t columnStride = b.getKContiguous() ? b.getRowStride() : 1;
    for (int64_t part = 0; part < pieces.count; ++part)
      matrices.push_back(
          {base,
           LayoutAttr::get(builder.getContext(),
                           b.getOffset() + part * group.columns * columnStride,
                           b.getRowStride(), b.getGroupStride(),
                           b.getKContiguous(), b.getGathered()),
           index});
  }
  group.matrices = std::move(matrices);
  setLayouts(group);
}

cuda::GemmProblem describeGemm(const GemmOp::Properties &product,
                               Type elementType,
                               function_ref<SizeExpr(Size)> toExpr) {
  cuda::GemmProblem problem{
      .type = getDType(elementType),
      .ragged = product.ragged_m   ? cuda::Ragged::M
                : product.ragged_k ? cuda::Ragged::K
                                   : cuda::Ragged::None,
      .groups = product.groups.getInt(),
      .m = toExpr(product.m.getSize()),
      .n = product.n.getInt(),
      .parts = static_cast<int>(product.parts.getInt()),
      .interleaved = product.interleaved != nullptr,
      .lanes = std::gcd(static_cast<int>(product.n.getInt() % 8), 8),
      .reducesRows = !product.reducers.empty(),
      .typicalM = getTypicalValue(product.m.getSize())};
  auto layout = product.layouts.getAsRange<LayoutAttr>().begin();
  const auto nextOperand = [&] {
    const LayoutAttr next = *layout++;
    return cuda::MatrixOperand{.offset = next.getOffset(),
                               .rowStride = next.getRowStride(),
                               .groupStride = next.getGroupStride(),
                               .kContiguous = next.getKContiguous(),
                               .gathered = next.getGathered()};
  };
  for (const SizeAttr k : product.ks.getAsRange<SizeAttr>()) {
    cuda::GemmTerm term{toExpr(k.getSize()), nextOperand()};
    for (int part = 0; part < (problem.interleaved ? 1 : problem.parts); ++part)
      term.b.push_back(nextOperand());
    problem.terms.push_back(std::move(term));
    problem.typicalK += getTypicalValue(k.getSize());
  }
  return problem;
}

/// The CPU has one tile, and blocks it for its caches as it runs.
static cuda::TileChoice getCpuTile(const Group &group, cuda::MatmulMode mode) {
  if (mode == cuda::MatmulMode::TensorCore)
    return {.note = "the cpu target has no tensor cores; use --matmul=auto"};
  return {.name = "strip",
          .columns =
              gradfuse::cpu::kStripColumns / group.product.parts.getInt(),
          .note = "tile strip: 64 columns of f32 sums, in vector registers"};
}

cuda::TileChoice chooseTile(const Fusion &fusion, const Group &group,
                            int epilogueBytes) {
  if (fusion.options.products.target == "cpu")
    return getCpuTile(group, fusion.options.products.mode);
  cuda::GemmProblem problem =
      describeGemm(group.product, getElementType(group.matrices.front().base),
                   [](Size size) {
                     return size.isStatic() ? size.factor
                                            : SizeExpr::symbol(0) * size.factor;
                   });
  problem.epilogueBytes = epilogueBytes;
  problem.epilogueOps =
      static_cast<int>(llvm::count_if(group.epilogue, [](const auto &entry) {
        return !entry.first.template getDefiningOp<MatmulOp>();
      }));
  return cuda::chooseTile(problem, fusion.options.products);
}

} // namespace mlir::gf
