// The frame of a kernel: its tensors, its regions and its name.
#include "passes/Fusion/KernelBuilder.h"

#include "passes/Support/OpClasses.h"
#include "passes/Support/Sources.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::gf {

KernelBuilder::KernelBuilder(OpBuilder &outer, Location loc,
                             ArrayRef<Value> outputs, TypeRange scratch,
                             std::function<bool(Value)> isLoaded,
                             const DenseMap<Value, int64_t> *pitches)
    : builder(outer.getContext()), isLoaded(std::move(isLoaded)),
      pitches(pitches) {
  auto types = llvm::map_to_vector(
      outputs, [&](Value output) { return getStoredType(output); });
  llvm::append_range(types, scratch);
  kernel =
      KernelOp::create(outer, loc, types, outer.getStringAttr(""), ValueRange(),
                       nullptr, DenseI32ArrayAttr(), nullptr);
  Block *body = builder.createBlock(&kernel.getRegion(), {}, types,
                                    SmallVector<Location>(types.size(), loc));
  for (auto [output, argument] : llvm::zip(outputs, body->getArguments())) {
    tensors[output] = argument;
    argument.setLoc(output.getLoc());
  }
}

Type KernelBuilder::getStoredType(Value value) const {
  if (!pitches || !pitches->contains(value))
    return value.getType();
  SmallVector<Size> sizes = getSizes(value);
  sizes.back() = pitches->at(value);
  return getTensorType(sizes, getElementType(value));
}

std::pair<AffineMap, SmallVector<Value>>
KernelBuilder::bindStored(Value value, AffineExpr offset) const {
  if (pitches && pitches->contains(value)) {
    auto [row, column] = space.split(offset, getNumColumns(value));
    offset = row * pitches->at(value) + column;
  }
  return space.bind(space.simplify(offset));
}

Value KernelBuilder::getTensor(Value value) {
  Value &tensor = tensors[value];
  if (!tensor) {
    tensor = kernel.getBody()->insertArgument(
        kernel.getNumOperands(), getStoredType(value), kernel.getLoc());
    kernel.getInputsMutable().append(value);
  }
  return tensor;
}

void KernelBuilder::buildRegion(Region &region, ArrayRef<Size> extents,
                                TypeRange others, Fill fill) {
  const OpBuilder::InsertionGuard restore(builder);
  Block *block = builder.createBlock(&region);
  SmallVector<AffineExpr> indices;
  for (const Size extent : extents)
    indices.push_back(space.addVariable(
        block->addArgument(builder.getIndexType(), kernel.getLoc()),
        extent.isStatic() ? std::optional(extent.factor) : std::nullopt));
  for (const Type type : others)
    block->addArgument(type, kernel.getLoc());
  create<YieldOp>(fill(indices, *block));
  elements.clear();
  knownGroup = {};
}

void KernelBuilder::buildLookup(Region &region, Value value) {
  buildRegion(region, getNumElements(value), {},
              [&](ArrayRef<AffineExpr> at, Block &) -> SmallVector<Value> {
                return {element(value, at[0])};
              });
}

void KernelBuilder::setElement(Value value, AffineExpr offset, Value scalar) {
  elements[{value, space.simplify(offset), Value()}] = scalar;
}

Value KernelBuilder::element(Value value, AffineExpr offset, Value guard) {
  const Type type = getElementType(value);
  if (isEmpty(value))
    return constant(0, getScalarType(type));
  if (const Value total = rowTotals.lookup(value))
    return total;
  offset = space.simplify(offset);
  for (const Value known : {Value(), guard})
    if (const Value scalar = elements.lookup({value, offset, known}))
      return scalar;

  Value scalar;
  if (isLoaded(value)) {
    auto [map, indices] = bindStored(value, offset);
    scalar = create<LoadOp>(getScalarType(type), getTensor(value), map, indices,
                            guard);
  } else {
    Operation *op = value.getDefiningOp();
    if (!isa<ConstantOp, ReshapeOp>(op) && isFloat(value))
      sources.insert(op->getLoc());
    scalar = compute(op, offset, guard);
  }
  return elements[{value, offset, guard}] = scalar;
}

void KernelBuilder::store(Value value, AffineExpr offset, Value scalar) {
  // The store rounds.
  if (auto round = scalar.getDefiningOp<RoundOp>();
      round && round.getPrecision() == getElementType(value))
    scalar = round.getValue();
  auto [map, indices] = bindStored(value, offset);
  create<StoreOp>(scalar, tensors.at(value), map, indices);
}

Value KernelBuilder::round(Value scalar, Type elementType) {
  if (!elementType.isBF16() && !elementType.isF16())
    return scalar;
  return create<RoundOp>(scalar.getType(), scalar, elementType);
}

Value KernelBuilder::toIndex(AffineExpr expr) {
  auto [map, indices] = space.bind(space.simplify(expr));
  return map.isIdentity()
             ? indices.front()
             : create<IndexOp>(builder.getIndexType(), map, indices);
}

Value KernelBuilder::toInteger(AffineExpr expr, Type type) {
  if (auto fixed = dyn_cast<AffineConstantExpr>(expr))
    return create<arith::ConstantOp>(
        builder.getIntegerAttr(type, fixed.getValue()));
  return create<arith::IndexCastOp>(type, toIndex(expr));
}

/// Moves what is the same for every column out of `loop`.
static void hoistInvariants(Operation *loop, Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block.without_terminator()))
    if (!isa<StoreOp>(op) &&
        llvm::none_of(op.getOperands(), [&](Value operand) {
          return operand.getParentBlock() == &block;
        }))
      op.moveBefore(loop);
}

KernelOp KernelBuilder::finish(StringRef kind, ArrayRef<Operation *> leaders,
                               ArrayRef<std::string> notes) {
  kernel.walk([](Block *block) {
    Operation *loop = block->getParentOp();
    if (!isa<KernelOp>(loop))
      eraseDeadOps(*block);
    // A sweep that may be empty must not load, or report, what it would not.
    const auto sweep = dyn_cast<SweepOp>(loop);
    const Size extent = sweep ? SweepOp(sweep).getExtent().getSize() : 0;
    if (isa<SelectTopOp>(loop) || (extent.isStatic() && extent.factor > 1))
      hoistInvariants(loop, *block);
  });
  IRRewriter rewriter(kernel.getContext());
  DominanceInfo dominance(kernel);
  eliminateCommonSubExpressions(rewriter, dominance, kernel);

  for (Operation *leader : leaders)
    sources.insert(leader->getLoc());
  kernel->setLoc(builder.getFusedLoc(sources.getArrayRef()));
  constexpr size_t kMaxNames = 5;
  llvm::SmallSetVector<StringRef, kMaxNames> names;
  for (Source source : getSources(kernel.getLoc()))
    if (source.opName != AccumulateOp::getOperationName() &&
        source.opName.consume_front("gf.") && names.size() < kMaxNames)
      names.insert(source.opName);
  std::string title = kind.str();
  for (const StringRef name : names)
    title += "_" + name.str();
  kernel.setTitle(title);
  if (!notes.empty())
    kernel.setNotesAttr(builder.getStrArrayAttr(
        SmallVector<StringRef>(notes.begin(), notes.end())));
  return kernel;
}

KernelOp buildCopyKernel(OpBuilder &builder, Value tensor, StringRef note) {
  KernelBuilder k(builder, tensor.getLoc(), {}, tensor.getType(),
                  [](Value) { return true; });
  const Size columns =
      getRank(tensor) < 2 || isEmpty(tensor) ? 1 : getSize(tensor, -1);
  const Size rows = getNumElements(tensor) / columns;
  MLIRContext *context = builder.getContext();
  auto kernelTemplate = k.create<RowsOp>(SizeAttr::get(context, rows));
  auto kernel = cast<KernelOp>(kernelTemplate->getParentOp());
  k.buildRegion(kernelTemplate.getRegion(), rows, {}, [&](auto row, Block &) {
    auto sweep = k.create<SweepOp>(TypeRange(), SizeAttr::get(context, columns),
                                   builder.getArrayAttr({}));
    k.buildRegion(sweep.getRegion(), columns, {}, [&](auto column, Block &) {
      const Value scalar =
          k.element(tensor, row[0] * columns.factor + column[0]);
      if (auto load = scalar.template getDefiningOp<LoadOp>())
        k.create<StoreOp>(scalar, kernel.getOutputArgument(0), load.getMap(),
                          load.getIndices());
      return SmallVector<Value>();
    });
    return SmallVector<Value>();
  });
  return k.finish("copy", {}, {note.str()});
}

} // namespace mlir::gf
