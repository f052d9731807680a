#include "lib/Plan/EmitPlan.h"

#include "dialect/Graph/Signature.h"
#include "lib/Plan/Descriptions.h"
#include "passes/Support/OpProperties.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf {

using plan::Role;
using plan::SizeExpr;

namespace {

class PlanEmitter {
public:
  PlanEmitter(Entry entry, StringRef target, const SourceMap &sources,
              const KernelEmitter &emitKernel)
      : entry(entry), sources(sources), emitKernel(emitKernel) {
    data.name = entry.getName();
    data.target = target;
  }

  FailureOr<plan::PlanData> emit();

private:
  int getSymbol(StringRef name, int64_t hint = 0);
  SizeExpr toExpr(const Size &size);
  plan::Dim toDim(const Size &size);
  SizeExpr getBytes(Type type);
  plan::View addBuffer(plan::Buffer buffer);
  plan::View addTensor(std::string name, Role role, Type type,
                       int overwrites = -1);
  plan::View getView(Value value);
  void noteCount(const Size &count);
  void noteRows(Value value);
  LogicalResult checkCounts(KernelOp kernel);
  plan::View getPlace(PlaceAttr place, Type type, ArrayRef<plan::View> results);
  void findGradientsFed(Block &block, ArrayRef<BitVector> ofResults);
  LogicalResult emitBlock(Block &block, ArrayRef<plan::View> results,
                          function_ref<void(plan::Command)> add);
  FailureOr<plan::Repeat> emitLoop(ChunksOp loop);
  LogicalResult emitPhase(func::FuncOp func, ArrayRef<plan::View> results,
                          plan::Phase &into);

  Entry entry;
  const SourceMap &sources;
  const KernelEmitter &emitKernel;
  plan::PlanData data;
  DenseMap<Value, plan::View> views;
  /// The gradients that need each value, by their place in `data.tensors`.
  DenseMap<Value, BitVector> gradientsFed;

  plan::Phase *phase = nullptr;
  /// The current phase's buffer for each workspace place.
  DenseMap<int64_t, int> workspace;
  /// Inside a loop: the most rows that one chunk has.
  SizeExpr mostChunkRows;
};

} // namespace

int PlanEmitter::getSymbol(StringRef name, int64_t hint) {
  if (!llvm::is_contained(data.symbols, name)) {
    data.symbols.push_back(name.str());
    data.hints.push_back(hint);
  }
  return static_cast<int>(llvm::find(data.symbols, name) -
                          data.symbols.begin());
}

SizeExpr PlanEmitter::toExpr(const Size &size) {
  return size.evaluate<SizeExpr>([&](Symbol symbol) {
    return SizeExpr::symbol(getSymbol(symbol.name, symbol.hint));
  });
}

plan::Dim PlanEmitter::toDim(const Size &size) {
  plan::Dim dim;
  if (size.isStatic() || size.getConstant() != 0)
    dim = plan::Dim::constant(size.getConstant());
  for (const Size::Term &term : size.getTerms()) {
    plan::Dim::Term &own = dim.terms.emplace_back(plan::Dim::Term{term.factor});
    for (const Symbol symbol : term.symbols)
      own.symbols.push_back(getSymbol(symbol.name, symbol.hint));
  }
  return dim;
}

static bool isChunk(Symbol symbol) { return symbol.name == ChunksOp::kSymbol; }

/// The most that a tensor of `type` ever takes.
SizeExpr PlanEmitter::getBytes(Type type) {
  const auto elements =
      getNumElements(type).evaluate<SizeExpr>([&](Symbol symbol) {
        return isChunk(symbol) ? mostChunkRows : toExpr(Size(symbol));
      });
  return elements * byteWidth(getDType(getElementTypeOrSelf(type)));
}

plan::View PlanEmitter::addBuffer(plan::Buffer buffer) {
  data.buffers.push_back(std::move(buffer));
  return {static_cast<int>(data.buffers.size() - 1)};
}

plan::View PlanEmitter::addTensor(std::string name, Role role, Type type,
                                  int overwrites) {
  plan::TensorSpec &spec = data.tensors.emplace_back(
      plan::TensorSpec{.name = std::move(name),
                       .role = role,
                       .type = getDType(getElementTypeOrSelf(type)),
                       .overwrites = overwrites});
  for (const Size &size : getSizes(type))
    spec.shape.push_back(toDim(size));
  if (overwrites >= 0)
    return views.at(entry.forward.getArgument(overwrites));
  return addBuffer({.storage = plan::Storage::Caller,
                    .bytes = getBytes(type),
                    .tensor = static_cast<int>(data.tensors.size() - 1)});
}

static std::string getContents(DenseElementsAttr constant) {
  if (!constant.getElementType().isInteger(1))
    return {constant.getRawData().begin(), constant.getRawData().end()};
  // MLIR packs masks into bits.
  return {constant.value_begin<bool>(), constant.value_end<bool>()};
}

plan::View PlanEmitter::getView(Value value) {
  value = stripReshapes(value);
  if (auto constant = value.getDefiningOp<ConstantOp>();
      constant && !views.contains(value))
    views[value] = addBuffer({.storage = plan::Storage::Constant,
                              .bytes = getBytes(value.getType()),
                              .contents = getContents(constant.getValue())});
  return views.at(value);
}

/// Has the runtime check that a dynamic `count` fits in 32 bits.
void PlanEmitter::noteCount(const Size &count) {
  if (count.isStatic() || llvm::any_of(count.getSymbols(), isChunk))
    return;
  const plan::Dim dim = toDim(count);
  if (!llvm::is_contained(data.innerDims, dim))
    data.innerDims.push_back(dim);
}

void PlanEmitter::noteRows(Value value) {
  const SmallVector<Size> sizes = getSizes(value);
  noteCount(getNumElements(ArrayRef(sizes).drop_back(sizes.size() > 1)));
}

/// What `op` counts in 32 bits. Sweeps and their rows have 64.
static SmallVector<Size> getNarrowCounts(Operation *op) {

  return TypeSwitch<Operation *, SmallVector<Size>>(op)
      .Case([](GemmOp gemm) {
        SmallVector<Size> counts{gemm.getM().getSize(),
                                 gemm.getN().getSize() *
                                     static_cast<int64_t>(gemm.getParts()),
                                 gemm.getGroups().getSize()};
        for (const SizeAttr k : gemm.getKs().getAsRange<SizeAttr>())
          counts.push_back(k.getSize());
        return counts;
      })
      .Case([](ChainOp chain) -> SmallVector<Size> {
        return {chain.getBatches().getSize() * chain.getM().getSize(),
                chain.getRepeats().getSize() * chain.getN().getSize()};
      })
      .Case([](SegmentsOp segments) -> SmallVector<Size> {
        return {segments.getRows().getSize(), segments.getColumns().getSize(),
                segments.getCount().getSize()};
      })
      .Case([](SortOp sort) -> SmallVector<Size> {
        return {sort.getCount().getSize(), sort.getNumKeys() + 1};
      })
      .Case([](ScatterAddOp scatter) -> SmallVector<Size> {
        return {scatter.getCount().getSize()};
      })
      .Case([](SelectTopOp select) -> SmallVector<Size> {
        return {select.getExtent().getSize()};
      })
      .Default(SmallVector<Size>());
}

LogicalResult PlanEmitter::checkCounts(KernelOp kernel) {
  const WalkResult walked = kernel.walk([&](Operation *op) -> WalkResult {
    for (const Size &count : getNarrowCounts(op)) {
      if (count.getFactor() > INT32_MAX)
        return emitError(kernel.getLoc(), "expected ")
               << describeFirstSource(kernel, sources)
               << " to have fewer than 2^31 rows, columns or terms, found "
               << count.str();
      noteCount(count);
    }
    return WalkResult::advance();
  });
  return failure(walked.wasInterrupted());
}

plan::View PlanEmitter::getPlace(PlaceAttr place, Type type,
                                 ArrayRef<plan::View> results) {
  if (place.getStorage() == Storage::Result)
    return results[place.getNumber()];
  auto [found, isNew] = workspace.try_emplace(place.getNumber());
  if (isNew) {
    found->second = addBuffer({.bytes = getBytes(type)}).buffer;
    phase->workspace.push_back(found->second);
  }
  SizeExpr &bytes = data.buffers[found->second].bytes;
  // Layers repeat their sizes; naming each once keeps the expression short.
  if (std::ranges::search(bytes.tokens(), getBytes(type).tokens()).empty())
    bytes = max(bytes, getBytes(type));
  return {found->second};
}

void PlanEmitter::findGradientsFed(Block &block,
                                   ArrayRef<BitVector> ofResults) {
  for (auto [value, fed] :
       llvm::zip_equal(block.getTerminator()->getOperands(), ofResults))
    gradientsFed[value] |= fed;
  for (Operation &op : llvm::reverse(block.without_terminator())) {
    const auto ofOwn = llvm::map_to_vector(op.getResults(), [&](Value result) {
      return gradientsFed.lookup(result);
    });
    if (auto loop = dyn_cast<ChunksOp>(op)) {
      findGradientsFed(*loop.getBody(), ofOwn);
      for (auto [operand, argument] :
           llvm::zip_equal(op.getOperands(), loop.getBody()->getArguments())) {
        const BitVector fed = gradientsFed.lookup(argument);
        gradientsFed[operand] |= fed;
      }
      continue;
    }
    for (const Value operand : op.getOperands())
      for (const BitVector &fed : ofOwn)
        gradientsFed[operand] |= fed;
  }
}

FailureOr<plan::Repeat> PlanEmitter::emitLoop(ChunksOp loop) {
  const Size rows = loop.getRows().getSize();
  plan::Repeat repeat{.rows = toExpr(rows),
                      .chunkRows = static_cast<int64_t>(loop.getStep()),
                      .beginSymbol = getSymbol("chunk.begin"),
                      .countSymbol = getSymbol(ChunksOp::kSymbol)};
  mostChunkRows = min(repeat.rows, repeat.chunkRows);
  const auto getChunk = [&](Value value) {
    plan::View view = getView(value);
    view.byteOffset =
        SizeExpr::symbol(repeat.beginSymbol) *
        toExpr(getNumElements(value) / rows * getElementBytes(value));
    return view;
  };
  const size_t carried = loop.getCarried().size();
  for (auto [number, operand] : llvm::enumerate(loop.getOperands())) {
    const bool isSliced =
        number >= carried && number < carried + loop.getSliced().size();
    const plan::View view = isSliced ? getChunk(operand) : getView(operand);
    views[loop.getBody()->getArgument(number)] = view;
  }
  SmallVector<plan::View> results;
  for (auto [number, result] : llvm::enumerate(loop.getResults()))
    results.push_back(number < carried ? getView(result) : getChunk(result));
  if (failed(emitBlock(*loop.getBody(), results, [&](plan::Command command) {
        repeat.body.push_back(std::get<plan::Launch>(std::move(command)));
      })))
    return failure();
  return repeat;
}

static std::vector<int> listBuffers(ArrayRef<plan::View> views) {
  llvm::SmallSetVector<int, 8> buffers;
  for (const plan::View &view : views)
    buffers.insert(view.buffer);
  return {buffers.begin(), buffers.end()};
}

static void describeLaunch(plan::Launch &launch, KernelOp kernel,
                           ArrayRef<plan::View> views,
                           const SourceMap &sources) {
  launch.reads = listBuffers(views.take_front(kernel.getNumOperands()));
  launch.writes = listBuffers(views.drop_front(kernel.getNumOperands()));
  launch.info.sources = listSources(kernel, sources);
  const std::vector<std::string> notes = listNotes(kernel, sources);
  launch.info.notes.insert(launch.info.notes.begin(), notes.begin(),
                           notes.end());
}

LogicalResult PlanEmitter::emitBlock(Block &block, ArrayRef<plan::View> results,
                                     function_ref<void(plan::Command)> add) {
  for (Operation &op : block.without_terminator()) {
    auto launching = dyn_cast<LaunchOpInterface>(op);
    if (!launching)
      continue;
    const ArrayAttr places = launching.getPlacesAttr();
    if (!places)
      return op.emitOpError("has not been through fusion and memory planning");
    BitVector fed;
    for (auto [result, place] :
         llvm::zip_equal(op.getResults(), places.getAsRange<PlaceAttr>())) {
      views[result] = getPlace(place, result.getType(), results);
      fed |= gradientsFed.lookup(result);
      noteRows(result);
    }
    if (auto loop = dyn_cast<ChunksOp>(op)) {
      FailureOr<plan::Repeat> repeat = emitLoop(loop);
      if (failed(repeat))
        return failure();
      add(std::move(*repeat));
      continue;
    }

    if (failed(checkCounts(cast<KernelOp>(op))))
      return failure();
    const auto sizeToExpr = [this](const Size &size) { return toExpr(size); };
    KernelContext context{data.target, {}, sizeToExpr};
    for (const Value tensor : op.getOperands())
      context.views.push_back(getView(tensor));
    for (const Value tensor : op.getResults())
      context.views.push_back(getView(tensor));
    FailureOr<std::vector<plan::Launch>> launches =
        emitKernel(cast<KernelOp>(op), context, data);
    if (failed(launches))
      return failure();
    for (plan::Launch &launch : *launches) {
      describeLaunch(launch, cast<KernelOp>(op), context.views, sources);
      launch.feeds.assign(fed.set_bits_begin(), fed.set_bits_end());
      add(std::move(launch));
    }
  }
  return success();
}

LogicalResult PlanEmitter::emitPhase(func::FuncOp func,
                                     ArrayRef<plan::View> results,
                                     plan::Phase &into) {
  phase = &into;
  workspace.clear();
  return emitBlock(func.front(), results, [&](plan::Command command) {
    into.commands.push_back(std::move(command));
  });
}

FailureOr<plan::PlanData> PlanEmitter::emit() {
  auto [forward, backward] = entry;
  for (auto [number, argument] : llvm::enumerate(forward.getArguments())) {
    views[argument] = addTensor(getArgumentName(forward, number), Role::Input,
                                argument.getType());
    auto ties = forward.getArgAttrOfType<ArrayAttr>(number, kTiedByAttr);
    if (!ties)
      continue;
    plan::TensorSpec &spec = data.tensors.back();
    for (auto [tie, size] : llvm::zip(ties, getSizes(argument))) {
      spec.pinnedBy.push_back(size.isStatic() ? sources.describe(tie) : "");
      spec.tiedBy.push_back(size.isStatic() ? "" : sources.describe(tie));
    }
  }
  for (const auto &[size, origin] : getSurpluses(forward))
    data.surpluses.push_back({toDim(size), sources.describe(origin)});
  SmallVector<plan::View> results, saved;
  for (OpOperand &use : forward.front().getTerminator()->getOpOperands()) {
    const unsigned number = use.getOperandNumber();
    const Type type = use.get().getType();
    if (isSavedResult(forward, number)) {
      results.push_back(saved.emplace_back(
          addBuffer({.storage = plan::Storage::Saved,
                     .bytes = getBytes(type),
                     .label = describeSaved(use.get(), sources)})));
      continue;
    }
    const std::optional<unsigned> replaced =
        getOverwrittenArgument(forward, number);
    results.push_back(addTensor(getResultName(forward, number), Role::Result,
                                type,
                                replaced ? static_cast<int>(*replaced) : -1));
  }
  if (failed(emitPhase(forward, results, data.forward)))
    return failure();
  if (!backward)
    return std::move(data);

  SmallVector<size_t> cotangents;
  const plan::View *nextSaved = saved.begin();
  for (auto [number, argument] : llvm::enumerate(backward.getArguments())) {
    if (number < forward.getNumArguments()) {
      views[argument] = views.lookup(forward.getArgument(number));
    } else if (isSavedArgument(backward, number)) {
      views[argument] = *nextSaved++;
    } else if (backward.getArgAttr(number, kCotangentAttr)) {
      cotangents.push_back(data.tensors.size());
      views[argument] = addTensor(getArgumentName(backward, number),
                                  Role::Cotangent, argument.getType());
    }
  }
  if (cotangents.size() == 1)
    data.tensors[cotangents[0]].defaultsToOne =
        data.tensors[cotangents[0]].shape.empty();

  SmallVector<plan::View> gradients;
  SmallVector<BitVector> fed;
  for (auto [number, type] : llvm::enumerate(backward.getResultTypes())) {
    gradients.push_back(
        addTensor(getResultName(backward, number), Role::Gradient, type));
    fed.emplace_back(data.tensors.size()).set(data.tensors.size() - 1);
    if (const std::optional<unsigned> sum =
            getOverwrittenArgument(backward, number)) {
      data.tensors.back().accumulates = true;
      views[backward.getArgument(*sum)] = gradients.back();
    }
  }
  findGradientsFed(backward.front(), fed);
  if (failed(emitPhase(backward, gradients, data.backward)))
    return failure();
  return std::move(data);
}

FailureOr<plan::PlanData> emitPlan(ModuleOp module, StringRef target,
                                   const SourceMap &sources,
                                   const KernelEmitter &emitKernel) {
  const FailureOr<Entry> entry = findEntry(module);
  if (failed(entry))
    return failure();
  return PlanEmitter(*entry, target, sources, emitKernel).emit();
}

} // namespace mlir::gf
