// The generated half of `gfk.chain`, which runtime/cpu/templates/Chain.cpp
// calls. A lane is a row, and a tile holds a strip of rows for each column.
#include "lib/Target/CPU/BlockEmitter.h"
#include "lib/Target/CPU/Templates.h"

#include "mlir/IR/Matchers.h"

#include <limits>

namespace mlir::gf::native {
namespace {

using Parameters = ArrayRef<llvm::Value *>;

/// Every width is a multiple of this.
constexpr int64_t kWidthUnit = 8;
/// Of `weights` and `live`, the arguments that do not change with the column.
constexpr unsigned kRowArguments = 3;

/// The first parameters of `weigh` and `live`.
struct Tile {
  explicit Tile(Parameters given)
      : batch(given[0]), repeat(given[1]), row(given[2]), begin(given[3]),
        end(given[4]) {}

  llvm::Value *batch, *repeat, *row, *begin, *end;
};

class ChainEmitter {
public:
  ChainEmitter(ChainOp op, KernelModule &module)
      : op(op), module(module), ir(module.ir), emitter(module),
        floats(llvm::FixedVectorType::get(ir.getFloatTy(), kLanes)),
        type(getElementTypeOrSelf(op.getMatrices().front())) {}

  void emitStart(Parameters given);
  void emitLive(Parameters given);
  void emitWeigh(Parameters given);
  void emitFinish(Parameters given);

private:
  /// Calls `body` for each vector of the strip's rows.
  void forRows(const Tile &tile, function_ref<void(Lanes row)> body);
  /// Calls `body` with each column's place in the tile, and with what `block`
  /// yields there. What does not depend on the column is computed once.
  void forColumns(const Tile &tile, Lanes row, Block &block, Parameters scores,
                  function_ref<void(llvm::Value *, ArrayRef<Lanes>)> body);
  void emitSoftmax(const Tile &tile, Lanes row, Parameters buffers);

  /// The current rows of one column of a tile.
  llvm::Value *locate(llvm::Type *element, llvm::Value *tile,
                      llvm::Value *place) {
    return ir.CreateGEP(
        element, tile,
        ir.CreateAdd(ir.CreateMul(place, ir.getInt64(cpu::kStripColumns)),
                     lane));
  }
  llvm::Value *load(llvm::Value *tile, llvm::Value *place) {
    return ir.CreateAlignedLoad(floats, locate(ir.getFloatTy(), tile, place),
                                llvm::Align(cpu::kCacheLineBytes));
  }
  void store(llvm::Value *vector, llvm::Value *tile, llvm::Value *place) {
    llvm::Type *element = vector->getType()->getScalarType();
    ir.CreateAlignedStore(
        vector, locate(element, tile, place),
        llvm::Align(kLanes * element->getScalarSizeInBits() / 8));
  }
  int64_t getWidth(size_t output) {
    return op.getWidths()[2 * size_t{op.getNumScores()} + output];
  }

  ChainOp op;
  KernelModule &module;
  IrBuilder &ir;
  BlockEmitter emitter;
  llvm::Type *floats;
  Type type;
  /// The place in the strip of the current vector's first row.
  llvm::Value *lane = nullptr;
};

} // namespace

void ChainEmitter::forRows(const Tile &tile, function_ref<void(Lanes)> body) {
  const Size rows = op.getM().getSize();
  llvm::Value *end =
      module.min(ir.CreateAdd(tile.row, ir.getInt64(cpu::kStripColumns)),
                 module.getSize(rows));
  emitter.forLanes(tile.row, end, rows, [&](Lanes row) {
    lane = ir.CreateSub(row.value, tile.row);
    body(row);
  });
}

void ChainEmitter::forColumns(
    const Tile &tile, Lanes row, Block &block, Parameters scores,
    function_ref<void(llvm::Value *, ArrayRef<Lanes>)> body) {
  const ValueRange arguments = block.getArguments();
  emitter.bind(arguments.take_front(kRowArguments),
               {Lanes{tile.batch}, Lanes{tile.repeat}, row});
  DenseSet<Value> varying(llvm::from_range,
                          arguments.drop_front(kRowArguments));
  SmallVector<Operation *> inLoop;
  for (Operation &each : block.without_terminator()) {
    if (llvm::none_of(each.getOperands(),
                      [&](Value value) { return varying.contains(value); })) {
      emitter.emitOp(&each);
      continue;
    }
    varying.insert_range(each.getResults());
    inLoop.push_back(&each);
  }
  cpu::emitLoop(ir, tile.begin, tile.end, 1, [&](llvm::Value *column) {
    llvm::Value *place = ir.CreateSub(column, tile.begin);
    SmallVector<Lanes> lanes{Lanes{column}};
    for (llvm::Value *score : scores)
      lanes.push_back({load(score, place)});
    emitter.bind(arguments.drop_front(kRowArguments), lanes);
    for (Operation *each : inLoop)
      emitter.emitOp(each);
    body(place,
         llvm::map_to_vector(block.getTerminator()->getOperands(),
                             [&](Value value) { return emitter.get(value); }));
  });
}

void ChainEmitter::emitStart(Parameters given) {
  const SmallVector<Lanes> offsets = emitter.emitBlock(
      op.getStart().front(), {Lanes{given[0]}, Lanes{given[1]}});
  for (auto [number, offset] :
       llvm::enumerate(ArrayRef(offsets).take_front(op.getMatrices().size())))
    ir.CreateStore(offset.value,
                   ir.CreateConstGEP1_64(ir.getInt64Ty(), given[2], number));
}

void ChainEmitter::emitLive(Parameters given) {
  const Tile tile(given);
  const auto returnIfLive = [&](llvm::Value *, ArrayRef<Lanes> yielded) {
    llvm::Value *live = emitter.toVector(yielded[0]);
    if (llvm::Value *mask = emitter.getMask())
      live = ir.CreateAnd(live, mask);
    cpu::emitIf(ir, ir.CreateOrReduce(live), [&] {
      ir.CreateRet(ir.getInt64(1));
      ir.SetInsertPoint(cpu::addBlock(ir));
    });
  };
  forRows(tile, [&](Lanes row) {
    forColumns(tile, row, op.getLive().front(), {}, returnIfLive);
  });
  ir.CreateRet(ir.getInt64(0));
}

void ChainEmitter::emitSoftmax(const Tile &tile, Lanes row,
                               Parameters buffers) {
  llvm::Value *logits = buffers[0], *factors = buffers[1];
  llvm::Value *weights = buffers[2], *stats = buffers[4], *sums = buffers[5];
  llvm::Value *zero = ir.getInt64(0), *one = ir.getInt64(1);
  Block &block = op.getWeights().front();
  const bool hasFactor =
      !matchPattern(block.getTerminator()->getOperand(1), m_OneFloat());

  llvm::Value *earlier = load(stats, zero);
  llvm::Value *running = cpu::createLocal(ir, floats);
  ir.CreateStore(earlier, running);
  forColumns(tile, row, block, logits,
             [&](llvm::Value *place, ArrayRef<Lanes> yielded) {
               llvm::Value *logit = emitter.toVector(yielded[0]);
               store(logit, logits, place);
               if (hasFactor)
                 store(emitter.toVector(yielded[1]), factors, place);
               // A NaN shows in the sum instead.
               llvm::Value *last = ir.CreateLoad(floats, running);
               ir.CreateStore(
                   ir.CreateSelect(ir.CreateFCmpOGT(logit, last), logit, last),
                   running);
             });
  constexpr double kLargest = std::numeric_limits<float>::max();
  llvm::Value *largest =
      emitClamp(ir, ir.CreateLoad(floats, running), -kLargest, kLargest);
  store(largest, stats, zero);

  ir.CreateStore(llvm::Constant::getNullValue(floats), running);
  cpu::emitLoop(
      ir, zero, ir.CreateSub(tile.end, tile.begin), 1, [&](llvm::Value *place) {
        llvm::Value *weight =
            emitExp(ir, ir.CreateFSub(load(logits, place), largest));
        ir.CreateStore(ir.CreateFAdd(ir.CreateLoad(floats, running), weight),
                       running);
        if (hasFactor)
          weight = ir.CreateFMul(weight, load(factors, place));
        store(toStored(ir, weight, type), weights, place);
      });

  llvm::Value *scale = emitExp(ir, ir.CreateFSub(earlier, largest));
  store(ir.CreateFAdd(ir.CreateFMul(load(stats, one), scale),
                      ir.CreateLoad(floats, running)),
        stats, one);
  cpu::emitIf(ir, ir.CreateOrReduce(ir.CreateFCmpONE(earlier, largest)), [&] {
    cpu::emitLoop(ir, zero, ir.getInt64(getWidth(0)), 1,
                  [&](llvm::Value *place) {
                    store(ir.CreateFMul(load(sums, place), scale), sums, place);
                  });
  });
}

void ChainEmitter::emitWeigh(Parameters given) {
  const Tile tile(given);
  const Parameters buffers = given.drop_front(5);
  const auto storeWeights = [&](llvm::Value *place, ArrayRef<Lanes> weights) {
    for (auto [number, weight] : llvm::enumerate(weights))
      store(toStored(ir, emitter.toVector(weight), type), buffers[2 + number],
            place);
  };
  forRows(tile, [&](Lanes row) {
    if (op.hasSoftmax())
      return emitSoftmax(tile, row, buffers);
    forColumns(tile, row, op.getWeights().front(),
               buffers.take_front(op.getNumScores()), storeWeights);
  });
}

void ChainEmitter::emitFinish(Parameters given) {
  llvm::Value *begin = given[2], *stride = given[4], *stats = given[6];
  llvm::Type *real = ir.getFloatTy();
  llvm::Type *unit = llvm::FixedVectorType::get(real, kWidthUnit);
  const auto write = [&](llvm::Value *value, Value tensor, llvm::Value *at) {
    llvm::Value *stored = toStored(ir, value, getElementTypeOrSelf(tensor));
    ir.CreateAlignedStore(stored,
                          ir.CreateGEP(stored->getType()->getScalarType(),
                                       module.getAddress(tensor), at),
                          llvm::Align(getElementBytes(tensor)));
  };
  llvm::Value *number =
      module.min(given[1], ir.getInt64(cpu::kCrosswiseOutput));
  const SmallVector<Lanes> starts = emitter.emitBlock(
      op.getStart().front(),
      {Lanes{given[0]}, Lanes{ir.CreateSub(given[1], number)}});
  const auto finishRow = [&](size_t output, llvm::Value *row) {
    const Lanes *layout = &starts[op.getMatrices().size() + 2 * output];
    llvm::Value *first =
        ir.CreateAdd(layout[0].value, ir.CreateMul(row, layout[1].value));
    llvm::Value *place = ir.CreateSub(row, begin);
    llvm::Value *ofBatch = ir.CreateAdd(
        ir.CreateMul(given[0], module.getSize(op.getM().getSize())), row);
    llvm::Value *stat = nullptr;
    for (auto [which, tensor] : llvm::enumerate(op.getStats())) {
      llvm::Value *at =
          ir.CreateAdd(place, ir.getInt64(which * cpu::kStripColumns));
      stat = ir.CreateLoad(real, ir.CreateGEP(real, stats, at));
      write(stat, tensor, ofBatch);
    }
    llvm::Value *divisor = llvm::ConstantFP::get(real, 1);
    if (stat)
      divisor = ir.CreateSelect(
          ir.CreateIsNull(module.getSize(op.getN().getSize())), divisor, stat);
    llvm::Value *width = ir.getInt64(getWidth(output));
    cpu::emitLoop(ir, ir.getInt64(0), width, kWidthUnit, [&](llvm::Value *i) {
      llvm::Value *at = ir.CreateAdd(ir.CreateMul(place, stride), i);
      llvm::Value *sums = ir.CreateAlignedLoad(
          unit, ir.CreateGEP(real, given[5], at), llvm::Align(sizeof(float)));
      write(ir.CreateFDiv(sums, ir.CreateVectorSplat(kWidthUnit, divisor)),
            op.getOutputs()[output], ir.CreateAdd(first, i));
    });
  };
  for (const size_t output : llvm::seq(op.getOutputs().size()))
    cpu::emitIf(ir, ir.CreateICmpEQ(number, ir.getInt64(output)), [&] {
      cpu::emitLoop(ir, begin, given[3], 1,
                    [&](llvm::Value *row) { finishRow(output, row); });
    });
}

plan::Launch emitChain(ChainOp op, KernelModule &module) {
  const KernelContext &context = module.context;
  const auto toExpr = [&](SizeAttr size, SizeAttr otherwise = {}) {
    return context.toExpr((size ? size : otherwise).getSize());
  };
  std::vector<plan::Argument> words{
      toWord(getDType(getElementTypeOrSelf(op.getMatrices().front()))),
      toWord(op.getNumScores()),
      toWord(op.getOutputs().size()),
      toExpr(op.getBatches()),
      toExpr(op.getRepeats()),
      toExpr(op.getM()),
      toExpr(op.getN()),
      toExpr(op.getBeforeAttr(), op.getM()),
      toExpr(op.getAfterAttr(), op.getN())};
  for (auto [matrix, stride, width] :
       llvm::zip_equal(op.getMatrices(), op.getRowStrides(), op.getWidths()))
    words.insert(words.end(),
                 {context.getView(matrix), toWord(stride), toWord(width)});
  module.setTemplate(cpu::KernelTemplate::Chain, words);

  const auto bind = [&](void (ChainEmitter::*emit)(Parameters)) {
    return [&, emit](Parameters given) {
      ChainEmitter emitter(op, module);
      (emitter.*emit)(given);
    };
  };
  module.define("start", 2, 1, bind(&ChainEmitter::emitStart));
  if (!op.getLive().empty())
    module.define("live", 5, 0, bind(&ChainEmitter::emitLive),
                  module.ir.getInt64Ty());
  module.define("weigh", 5, 6, bind(&ChainEmitter::emitWeigh));
  module.define("finish", 5, 2, bind(&ChainEmitter::emitFinish));
  return {.blocks = min(toExpr(op.getBatches()) *
                            (toExpr(op.getM()) + toExpr(op.getN())),
                        1),
          .info = countChainCost(op, context)};
}

} // namespace mlir::gf::native
