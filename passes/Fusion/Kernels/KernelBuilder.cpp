// The frame of a kernel: its tensors, its regions and its name.
#include "passes/Fusion/Kernels/KernelBuilder.h"

#include "passes/Support/OpProperties.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::gf {

KernelBuilder::KernelBuilder(Operation *place, ArrayRef<Value> outputs,
                             TypeRange scratch,
                             std::function<bool(Value)> isLoaded,
                             const Pitches &pitches)
    : builder(place), isLoaded(std::move(isLoaded)), pitches(pitches) {
  const Location loc = place->getLoc();
  auto types = llvm::map_to_vector(
      outputs, [&](Value output) { return getStoredType(output); });
  llvm::append_range(types, scratch);
  kernel = KernelOp::create(builder, loc, types, ValueRange(),
                            KernelOp::Properties());
  Block *body = builder.createBlock(&kernel.getRegion(), {}, types,
                                    SmallVector<Location>(types.size(), loc));
  for (auto [output, argument] : llvm::zip(outputs, body->getArguments())) {
    tensors[output] = argument;
    argument.setLoc(output.getLoc());
  }
}

Type KernelBuilder::getStoredType(Value value) const {
  if (!pitches.contains(value))
    return value.getType();
  SmallVector<Size> sizes = getSizes(value);
  sizes.back() = pitches.at(value);
  return getTensorType(sizes, getElementType(value));
}

std::pair<AffineMap, SmallVector<Value>>
KernelBuilder::bindStored(Value value, const Coordinates &at) {
  return space.bind(builder, kernel.getLoc(),
                    space.linearize(at, getSizes(getStoredType(value))));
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
  SmallVector<Index> indices;
  for (const Size &extent : extents)
    indices.push_back(space.addVariable(
        block->addArgument(builder.getIndexType(), kernel.getLoc()), extent));
  for (const Type type : others)
    block->addArgument(type, kernel.getLoc());
  create<YieldOp>(fill(indices, *block));
  elements.clear();
  space.forgetValues();
  knownGroup = {};
}

void KernelBuilder::buildLookup(Region &region, Value value) {
  buildRegion(region, getNumElements(value), {},
              [&](ArrayRef<Index> at, Block &) -> SmallVector<Value> {
                return {elementAt(value, at[0])};
              });
}

void KernelBuilder::setElement(Value value, const Index &offset, Value scalar) {
  const SmallVector<Size> sizes = getSizes(value);
  elements[{value, space.linearize(space.delinearize(offset, sizes), sizes)}] =
      scalar;
}

Value KernelBuilder::elementAt(Value value, const Index &offset) {
  return element(value, space.delinearize(offset, getSizes(value)), {});
}

Value KernelBuilder::element(Value value, const Coordinates &at, Value guard) {
  const Type type = getScalarType(getElementType(value));
  if (isEmpty(value))
    return constant(0, type);
  if (const Value total = rowTotals.lookup(value))
    return total;
  Key key{value, space.linearize(at, getSizes(value))};
  for (const Value known : {Value(), guard}) {
    key.guard = known;
    if (const auto found = elements.find(key); found != elements.end())
      return found->second;
  }

  Value scalar;
  if (isLoaded(value)) {
    auto [map, indices] = bindStored(value, at);
    scalar = create<LoadOp>(type, getTensor(value), map, indices, guard);
  } else {
    Operation *op = value.getDefiningOp();
    if (!isa<ConstantOp, ReshapeOp>(op) && isFloat(value))
      addSource(op);
    scalar = compute(op, at, guard);
  }
  return elements[std::move(key)] = scalar;
}

void KernelBuilder::store(Value value, const Index &offset, Value scalar) {
  // The store rounds.
  if (auto round = scalar.getDefiningOp<RoundOp>();
      round && round.getPrecision() == getElementType(value))
    scalar = round.getValue();
  auto [map, indices] =
      bindStored(value, space.delinearize(offset, getSizes(value)));
  create<StoreOp>(scalar, tensors.at(value), map, indices);
}

Value KernelBuilder::round(Value scalar, Type elementType) {
  if (!isFloat(elementType) || elementType.isF32())
    return scalar;
  return create<RoundOp>(scalar.getType(), scalar, elementType);
}

Value KernelBuilder::toInteger(const Index &index, Type type) {
  if (index.terms.empty() && index.constant.isStatic())
    return create<arith::ConstantOp>(
        builder.getIntegerAttr(type, index.constant.getStatic()));
  return create<arith::IndexCastOp>(
      type, space.build(builder, kernel.getLoc(), index));
}

/// Moves what is the same for every column out of `loop`. Loads may move too: a
/// sweep never stores what it loads.
static void hoistInvariants(Operation *loop) {
  // A sweep that may be empty must not load, or report, what it would not.
  if (auto sweep = dyn_cast<SweepOp>(loop)) {
    const Size &extent = sweep.getExtent().getSize();
    if (!extent.isStatic() || extent.getStatic() < 2)
      return;
  }
  moveLoopInvariantCode(
      llvm::to_vector(llvm::make_pointer_range(loop->getRegions())),
      [](Value value, Region *region) {
        return value.getParentRegion() != region;
      },
      [](Operation *op, Region *) { return !isa<StoreOp>(op); },
      [&](Operation *op, Region *) { op->moveBefore(loop); });
}

void KernelBuilder::addSource(Operation *op) { sources.insert(op); }

/// The distinct origins of `ops`, in the order of the program.
static SmallVector<Attribute> listOrigins(ArrayRef<Operation *> ops) {
  llvm::SetVector<Attribute> distinct;
  for (Operation *op : ops)
    if (const OriginAttr origin = getOrigin(op))
      distinct.insert(origin);
  SmallVector<Attribute> origins(distinct.getArrayRef());
  const auto key = [](Attribute origin) {
    return std::pair(cast<OriginAttr>(origin).getNumber(),
                     cast<OriginAttr>(origin).getOpName());
  };
  llvm::sort(origins,
             [&](Attribute a, Attribute b) { return key(a) < key(b); });
  return origins;
}

static std::string buildTitle(StringRef kind, ArrayRef<Attribute> origins) {
  constexpr size_t kMaxNames = 5;
  llvm::SmallSetVector<StringRef, kMaxNames> names;
  for (const Attribute origin : origins)
    if (const StringRef name = cast<OriginAttr>(origin).getOpName();
        name != "accumulate" && names.size() < kMaxNames)
      names.insert(name);
  std::string title = kind.str();
  for (const StringRef name : names)
    title += "_" + name.str();
  // An origin can be written by hand, and the title goes into source code.
  llvm::erase_if(title, [](char c) { return !llvm::isAlnum(c) && c != '_'; });
  return title;
}

FailureOr<KernelOp>
KernelBuilder::finish(StringRef kind, ArrayRef<Attribute> notes,
                      ArrayRef<Operation *> unnamedSources) {
  if (unavailable)
    return unavailable->emitOpError(
        "is needed where its fusion cannot compute it");
  kernel.getTemplate()->walk([](Block *block) { eraseDeadOps(*block); });
  kernel.walk([](Operation *op) {
    if (isa<SweepOp, SelectTopOp>(op))
      hoistInvariants(op);
  });
  IRRewriter rewriter(kernel.getContext());
  DominanceInfo dominance(kernel);
  eliminateCommonSubExpressions(rewriter, dominance, kernel);

  kernel.setTitle(buildTitle(kind, listOrigins(sources.getArrayRef())));
  sources.insert_range(unnamedSources);
  if (const auto origins = listOrigins(sources.getArrayRef()); !origins.empty())
    kernel.setOriginsAttr(builder.getArrayAttr(origins));
  if (!notes.empty())
    kernel.setNotesAttr(builder.getArrayAttr(notes));
  return kernel;
}

KernelOp buildCopyKernel(Operation *place, Value tensor, StringRef note) {
  const Pitches none;
  KernelBuilder k(
      place, {}, tensor.getType(), [](Value) { return true; }, none);
  const Size columns =
      getRank(tensor) < 2 || isEmpty(tensor) ? 1 : getSize(tensor, -1);
  const Size rows = getNumElements(tensor) / columns;
  MLIRContext *context = place->getContext();
  auto rowsOp = k.create<RowsOp>(k.getSizeAttr(rows));
  auto kernel = cast<KernelOp>(rowsOp->getParentOp());
  k.buildRegion(rowsOp.getRegion(), rows, {}, [&](auto row, Block &) {
    auto sweep = k.create<SweepOp>(TypeRange(), k.getSizeAttr(columns),
                                   ArrayAttr::get(context, {}));
    k.buildRegion(sweep.getRegion(), columns, {}, [&](auto column, Block &) {
      const Value scalar = k.elementAt(tensor, row[0] * columns + column[0]);
      if (auto load = scalar.template getDefiningOp<LoadOp>())
        k.create<StoreOp>(scalar, kernel.getOutputArgument(0), load.getMap(),
                          load.getIndices());
      return SmallVector<Value>();
    });
    return SmallVector<Value>();
  });
  (void)k.finish("copy", NoteAttr::get(context, note, OriginAttr()));
  return kernel;
}

} // namespace mlir::gf
