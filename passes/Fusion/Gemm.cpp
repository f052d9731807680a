#include "passes/Fusion/Gemm.h"

namespace mlir::gf {

namespace {

/// Elements of `base`, at `offset` plus each coordinate times its stride.
struct Strided {
  Value base;
  Size offset = 0;
  SmallVector<Size> strides;
  bool isDecoded = false;
};

} // namespace

static Strided getDense(Value value, bool mayDecode) {
  const bool isDecoded = mayDecode && isUnpacked(value);
  SmallVector<Size> sizes = getSizes(value);
  if (const std::optional<int64_t> pitch = getPitch(value); pitch && !isDecoded)
    sizes.back() = *pitch;
  SmallVector<Size> strides(sizes.size(), 1);
  for (size_t axis = sizes.size() - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * sizes[axis];
  return {stripReshapes(value), 0, strides, isDecoded};
}

static Strided peelViews(Value value, bool mayDecode) {
  Operation *op = value.getDefiningOp();
  if (!op || !isStridedView(op))
    return getDense(value, mayDecode);
  const Strided source = peelViews(op->getOperand(0), mayDecode);
  Strided view = source;
  for (auto [entry, stride] :
       llvm::zip_equal(getIndexingMap(op->getOpOperand(0)), source.strides)) {
    view.offset = view.offset + entry.start * stride;
    view.strides[entry.resultAxis] = stride * entry.step;
  }
  return view;
}

/// `kIsLast` tells which of `operand`'s last two axes is summed over.
static Matrix analyseMatrix(MatmulOp term, OpOperand &use, bool kIsLast,
                            bool mayGather, const FusionOptions &options) {
  Value operand = use.get();
  Value index;
  if (auto gather = operand.getDefiningOp<GatherOp>();
      gather && mayGather && getRank(gather.getSource()) == 2 &&
      !isEmpty(gather.getSource()) && gather.getUnpoisoned() &&
      options.mayMix(gather, term)) {
    index = gather.getIndex();
    operand = gather.getSource();
  }

  const bool mayDecode = options.acrossOps && !index &&
                         &use == &term.getRhsMutable() && !term.isRaggedK();
  Strided view = peelViews(operand, mayDecode);
  const size_t last = view.strides.size() - 1;
  // A gathered axis stays the rows, and so does a dynamic one, whose groups may
  // start anywhere.
  const bool flipped = view.strides[last] != 1 && view.strides[last - 1] == 1 &&
                       !index && getTensorType(operand).hasStaticShape();
  if (!flipped && view.strides[last] != 1)
    view = getDense(operand, mayDecode);
  return {view.base,
          LayoutAttr::get(term.getContext(), view.offset,
                          view.strides[flipped ? last : last - 1],
                          last == 2 ? view.strides[0] : 0, kIsLast != flipped,
                          index != nullptr, view.isDecoded),
          index};
}

SmallVector<MatmulOp> getTerms(Operation *root) {
  if (auto matmul = dyn_cast<MatmulOp>(root))
    return {matmul};
  return llvm::map_to_vector(root->getOperands(), [](Value term) {
    return term.getDefiningOp<MatmulOp>();
  });
}

/// `matrix`, from `column` on.
static Matrix skipColumns(Matrix matrix, const Size &column) {
  const LayoutAttr b = matrix.layout;
  matrix.layout = LayoutAttr::get(
      b.getContext(),
      b.getOffset() + column * (b.getKContiguous() ? b.getRowStride() : 1),
      b.getRowStride(), b.getGroupStride(), b.getKContiguous(), b.getGathered(),
      b.getDecoded());
  return matrix;
}

Gemm analyseGemm(ArrayRef<Operation *> roots, Pieces pieces,
                 const FusionOptions &options) {
  const SmallVector<MatmulOp> terms = getTerms(roots.front());
  MatmulOp first = terms.front();
  Builder builder(first.getContext());
  const Size columns = getSize(first.getResult(), -1) / pieces.count;
  Gemm gemm{.offsets = first.getOffsets()};
  SmallVector<Attribute> ks;
  for (MatmulOp term : terms) {
    const bool tokensAreK = term.getTransposeLhs();
    ks.push_back(SizeAttr::get(builder.getContext(),
                               getSize(term.getLhs(), tokensAreK ? 0 : 1)));
    gemm.matrices.push_back(
        analyseMatrix(term, term.getLhsMutable(), !tokensAreK, true, options));
    SmallVector<MatmulOp> parts{term};
    for (Operation *sibling : roots.drop_front())
      parts.push_back(cast<MatmulOp>(sibling));
    for (MatmulOp part : parts) {
      const Matrix b =
          analyseMatrix(part, part.getRhsMutable(), part.getTransposeRhs(),
                        tokensAreK && !part.getTransposeRhs(), options);
      for (const int64_t piece :
           llvm::seq(pieces.interleaved ? 1 : pieces.count))
        gemm.matrices.push_back(skipColumns(b, columns * piece));
    }
  }

  const auto flag = [&](bool isSet) {
    return isSet ? builder.getUnitAttr() : UnitAttr();
  };
  GemmOp::Properties &properties = gemm.properties;
  properties.m =
      SizeAttr::get(builder.getContext(), getSize(first.getResult(), -2));
  properties.n = SizeAttr::get(builder.getContext(), columns);
  properties.ks = builder.getArrayAttr(ks);
  properties.ragged_m = flag(first.isRaggedM());
  properties.ragged_k = flag(first.isRaggedK());
  properties.even =
      flag(gemm.offsets && gemm.offsets.getDefiningOp<EvenOffsetsOp>());
  properties.groups = SizeAttr::get(
      builder.getContext(), gemm.offsets ? getSize(gemm.offsets, 0) - 1 : 1);
  properties.parts =
      builder.getI64IntegerAttr(std::ssize(roots) * pieces.count);
  properties.interleaved = flag(pieces.interleaved);
  properties.reducers = builder.getArrayAttr({});
  properties.layouts = builder.getArrayAttr(
      llvm::map_to_vector(gemm.matrices, [](const Matrix &matrix) -> Attribute {
        return matrix.layout;
      }));
  return gemm;
}

bool havePartsAlike(const Gemm &gemm) {
  const auto strides = [&](size_t matrix) {
    const LayoutAttr b = gemm.matrices[matrix].layout;
    return std::tuple(b.getRowStride(), b.getGroupStride(), b.getKContiguous(),
                      b.getDecoded());
  };
  return strides(1) == strides(2);
}

} // namespace mlir::gf
