// The kernel templates that are generated whole: rows and segments.
#include "lib/Target/CPU/Reductions.h"
#include "lib/Target/CPU/Templates.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::gf::native {

/// A task has about this many elements: some microseconds of work.
static constexpr int64_t kTaskElements = 1 << 15;
/// What starting a row or a segment costs, in elements.
static constexpr int64_t kItemOverhead = 256;
/// Up to this many terms, a sum is kept in f32.
static constexpr int64_t kShortSum = 4096;
/// Rows up to this width are run side by side, one in each lane.
static constexpr int64_t kNarrowRow = 4;
static constexpr int64_t kSegmentTileColumns = 1024;

/// Defines `task`, which calls `body` with its share of `items`.
static void defineTask(KernelModule &module, const Size &items,
                       int64_t itemsPerTask,
                       function_ref<void(llvm::Value *begin, llvm::Value *end,
                                         llvm::Value *scratch)>
                           body) {
  IrBuilder &ir = module.ir;
  module.setTemplate(cpu::KernelTemplate::Tasks);
  module.define("task", 1, 1, [&](ArrayRef<llvm::Value *> parameters) {
    llvm::Value *begin = ir.CreateMul(parameters[0], ir.getInt64(itemsPerTask));
    llvm::Value *end = ir.CreateAdd(begin, ir.getInt64(itemsPerTask));
    body(begin, module.min(end, module.getSize(items)), parameters[1]);
  });
}

namespace {

class RowsEmitter {
public:
  RowsEmitter(RowsOp op, KernelModule &module);
  plan::Launch emit();

private:
  void emitRow(Lanes row, llvm::Value *piece, llvm::Value *scratch);
  void emitSweep(SweepOp sweep, llvm::Value *piece);
  void emitScan(ScanOp scan);
  llvm::Value *emitKeys(SelectTopOp select, Lanes column);
  void emitSelectTop(SelectTopOp select, llvm::Value *keys);
  void emitScatterAdd(ScatterAddOp scatter);

  RowsOp op;
  KernelModule &module;
  IrBuilder &ir;
  BlockEmitter emitter;
  bool lanesAreRows = true;
  /// Into how many items each row is cut. More than one only if none reduces.
  int64_t pieces = 1;
  int64_t widest = 1, keyBytes = 0;
};

} // namespace

RowsEmitter::RowsEmitter(RowsOp op, KernelModule &module)
    : op(op), module(module), ir(module.ir), emitter(module) {
  bool needsWholeRow = false;
  for (Operation &step : op.getRegion().front()) {
    needsWholeRow |= isa<SyncOp, ScanOp, SelectTopOp>(step);
    if (auto sweep = dyn_cast<SweepOp>(step)) {
      const Size extent = sweep.getExtent().getSize();
      needsWholeRow |= sweep.getNumResults() != 0;
      lanesAreRows &= extent.isStaticAtMost(kNarrowRow);
      widest = std::max(widest, extent.getHint());
    } else if (auto scan = dyn_cast<ScanOp>(step)) {
      lanesAreRows &= scan.getStrided();
      widest = std::max(widest, scan.getExtent().getSize().getHint());
    } else if (auto select = dyn_cast<SelectTopOp>(step)) {
      const Size extent = select.getExtent().getSize();
      lanesAreRows = false;
      widest = std::max(widest, extent.getHint());
      if (extent.isStatic())
        keyBytes = std::max<int64_t>(keyBytes,
                                     llvm::alignTo(extent.getStatic(), kLanes) *
                                         sizeof(int64_t));
    } else if (auto scatter = dyn_cast<ScatterAddOp>(step)) {
      lanesAreRows = false;
      widest = std::max(widest, scatter.getCount().getSize().getHint());
    }
  }
  if (!needsWholeRow)
    pieces = llvm::divideCeil(widest, 2 * kTaskElements);
}

void RowsEmitter::emitSweep(SweepOp sweep, llvm::Value *piece) {
  Block &block = sweep.getRegion().front();
  const Size extent = sweep.getExtent().getSize();
  Reductions reductions(module, sweep.getReducers().getValue(),
                        !extent.isStaticAtMost(kShortSum)
                            ? Reductions::Length::Long
                            : Reductions::Length::Short);
  reductions.reset();
  const auto visit = [&](Lanes column) {
    reductions.add(emitter, emitter.emitBlock(block, column));
  };
  llvm::Value *begin = ir.getInt64(0);
  llvm::Value *end = module.getSize(extent);
  if (pieces > 1) {
    llvm::Value *vectors =
        ir.CreateUDiv(ir.CreateAdd(end, ir.getInt64(pieces * kLanes - 1)),
                      ir.getInt64(pieces * kLanes));
    llvm::Value *share = ir.CreateMul(vectors, ir.getInt64(kLanes));
    begin = ir.CreateMul(piece, share);
    end = module.min(ir.CreateAdd(begin, share), end);
  }
  const bool isOneValue = extent == 1 && sweep.getNumResults() == 0;
  if (lanesAreRows || isOneValue)
    cpu::emitLoop(ir, begin, end, 1,
                  [&](llvm::Value *column) { visit({column}); });
  else
    emitter.forLanes(begin, end, extent, visit);
  emitter.bind(sweep.getTotals(), lanesAreRows
                                      ? reductions.getTotalsOfEachLane()
                                      : reductions.getTotalsOfAllLanes());
}

void RowsEmitter::emitScan(ScanOp scan) {
  llvm::Type *own = convertType(ir, scan.getEmit().getArgument(1).getType());
  llvm::Type *wide = own->isFloatTy() ? ir.getDoubleTy() : own;
  if (lanesAreRows) {
    own = llvm::FixedVectorType::get(own, kLanes);
    wide = llvm::FixedVectorType::get(wide, kLanes);
  }
  llvm::Value *total = cpu::createLocal(ir, wide);
  ir.CreateStore(llvm::Constant::getNullValue(wide), total);
  llvm::Value *end = module.getSize(scan.getExtent().getSize());
  cpu::emitLoop(ir, ir.getInt64(0), end, 1, [&](llvm::Value *column) {
    if (scan.getReverse())
      column = ir.CreateAdd(end, ir.CreateNot(column));
    const Lanes yielded =
        emitter.emitBlock(scan.getTerm().front(), Lanes{column})[0];
    llvm::Value *term =
        lanesAreRows ? emitter.toVector(yielded) : yielded.value;
    llvm::Value *sum = ir.CreateLoad(wide, total);
    sum = own == wide ? ir.CreateAdd(sum, term)
                      : ir.CreateFAdd(sum, ir.CreateFPExt(term, wide));
    ir.CreateStore(sum, total);
    emitter.emitBlock(
        scan.getEmit().front(),
        {Lanes{column}, Lanes{own == wide ? sum : ir.CreateFPTrunc(sum, own)}});
  });
}

/// Between an f32's bits and an i32 that orders as it does, in either
/// direction.
static llvm::Value *flipNegatives(IrBuilder &ir, llvm::Value *bits) {
  return ir.CreateXor(bits, ir.CreateLShr(ir.CreateAShr(bits, 31), 1));
}

/// A key holds an entry's place in the order: a larger value first, NaN before
/// all, then the lower column.
llvm::Value *RowsEmitter::emitKeys(SelectTopOp select, Lanes column) {
  auto *keyType = llvm::FixedVectorType::get(ir.getInt64Ty(), kLanes);
  llvm::Value *value =
      emitter.toVector(emitter.emitBlock(select.getValue().front(), column)[0]);
  // Adding zero makes the two zeros equal.
  value = ir.CreateFAdd(value, llvm::ConstantFP::get(value->getType(), 0));
  llvm::Type *bitsType = keyType->getWithNewType(ir.getInt32Ty());
  llvm::Value *isNan = ir.CreateFCmpUNO(value, value);
  llvm::Value *order =
      ir.CreateSelect(isNan, llvm::ConstantInt::get(bitsType, INT32_MAX),
                      flipNegatives(ir, ir.CreateBitCast(value, bitsType)));
  llvm::Value *high = ir.CreateShl(ir.CreateZExt(order, keyType), 32);
  llvm::Value *key =
      ir.CreateOr(high, ir.CreateXor(emitter.toVector(column), UINT32_MAX));
  llvm::Value *mask = emitter.getMask();
  return mask ? ir.CreateSelect(
                    mask, key, llvm::ConstantInt::getSigned(keyType, INT64_MIN))
              : key;
}

void RowsEmitter::emitSelectTop(SelectTopOp select, llvm::Value *keys) {
  auto *keyType = llvm::FixedVectorType::get(ir.getInt64Ty(), kLanes);
  llvm::Value *noKeys = llvm::ConstantInt::getSigned(keyType, INT64_MIN);
  const auto at = [&](Lanes column) {
    return ir.CreateGEP(ir.getInt64Ty(), keys, column.value);
  };
  const llvm::Align align(sizeof(int64_t));
  const Size extent = select.getExtent().getSize();
  const auto forColumns = [&](function_ref<void(Lanes)> body) {
    emitter.forLanes(ir.getInt64(0), module.getSize(extent), extent, body);
  };
  // Scratch has a fixed size, so a dynamic row's keys are computed each time.
  if (extent.isStatic())
    forColumns([&](Lanes column) {
      ir.CreateAlignedStore(emitKeys(select, column), at(column), align);
    });

  llvm::Value *best = cpu::createLocal(ir, keyType);
  llvm::Value *last = cpu::createLocal(ir, ir.getInt64Ty());
  ir.CreateStore(ir.getInt64(INT64_MAX), last);
  cpu::emitLoop(
      ir, ir.getInt64(0), ir.getInt64(select.getK()), 1,
      [&](llvm::Value *place) {
        llvm::Value *bound =
            emitter.toVector({ir.CreateLoad(ir.getInt64Ty(), last)});
        ir.CreateStore(noKeys, best);
        forColumns([&](Lanes column) {
          llvm::Value *key =
              extent.isStatic()
                  ? ir.CreateAlignedLoad(keyType, at(column), align)
                  : emitKeys(select, column);
          key = ir.CreateSelect(ir.CreateICmpSLE(key, bound), key, noKeys);
          ir.CreateStore(ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, key,
                                                  ir.CreateLoad(keyType, best)),
                         best);
        });
        llvm::Value *key = ir.CreateIntMaxReduce(ir.CreateLoad(keyType, best),
                                                 /*IsSigned=*/true);
        ir.CreateStore(ir.CreateSub(key, ir.getInt64(1)), last);
        llvm::Value *order =
            ir.CreateTrunc(ir.CreateLShr(key, 32), ir.getInt32Ty());
        llvm::Value *value =
            ir.CreateBitCast(flipNegatives(ir, order), ir.getFloatTy());
        llvm::Value *column =
            ir.CreateNot(ir.CreateTrunc(key, ir.getInt32Ty()));
        emitter.emitBlock(select.getEmit().front(),
                          {Lanes{place}, Lanes{value}, Lanes{column}});
      });
}

void RowsEmitter::emitScatterAdd(ScatterAddOp scatter) {
  llvm::Type *f32 = ir.getFloatTy();
  llvm::Value *row = ir.CreateGEP(f32, module.getAddress(scatter.getTensor()),
                                  emitter.get(scatter.getFirst()).value);
  cpu::emitLoop(
      ir, ir.getInt64(0), module.getSize(scatter.getCount().getSize()), 1,
      [&](llvm::Value *place) {
        const SmallVector<Lanes> yielded =
            emitter.emitBlock(scatter.getRegion().front(), Lanes{place});
        cpu::emitIf(ir, ir.CreateIsNotNeg(yielded[0].value), [&] {
          llvm::Value *sum = ir.CreateGEP(f32, row, yielded[0].value);
          ir.CreateStore(
              ir.CreateFAdd(ir.CreateLoad(f32, sum), yielded[1].value), sum);
        });
      });
}

void RowsEmitter::emitRow(Lanes row, llvm::Value *piece, llvm::Value *scratch) {
  Block &block = op.getRegion().front();
  emitter.bind(block.getArguments(), row);
  for (Operation &step : block.without_terminator())
    TypeSwitch<Operation *>(&step)
        .Case([&](SweepOp sweep) { emitSweep(sweep, piece); })
        .Case([&](ScanOp scan) { emitScan(scan); })
        .Case([&](SelectTopOp select) { emitSelectTop(select, scratch); })
        .Case([&](ScatterAddOp scatter) { emitScatterAdd(scatter); })
        .Case([](SyncOp) {})
        .Default([&](Operation *other) { emitter.emitOp(other); });
}

plan::Launch RowsEmitter::emit() {
  const Size items = op.getCount().getSize() * pieces;
  const int64_t itemsPerTask =
      lanesAreRows
          ? llvm::alignTo(
                llvm::divideCeil(kTaskElements, std::max(widest, kNarrowRow)),
                kLanes)
          : llvm::divideCeil(kTaskElements, widest / pieces + kItemOverhead);
  defineTask(module, items, itemsPerTask,
             [&](llvm::Value *begin, llvm::Value *end, llvm::Value *scratch) {
               if (lanesAreRows)
                 return emitter.forLanes(begin, end, items, [&](Lanes rows) {
                   emitRow(rows, nullptr, scratch);
                 });
               cpu::emitLoop(ir, begin, end, 1, [&](llvm::Value *item) {
                 llvm::Value *row = ir.CreateUDiv(item, ir.getInt64(pieces));
                 emitRow({row}, ir.CreateURem(item, ir.getInt64(pieces)),
                         scratch);
               });
             });
  return {.blocks = ceilDiv(module.context.toExpr(items), itemsPerTask),
          .sharedBytes = static_cast<int>(keyBytes)};
}

plan::Launch emitRows(RowsOp op, KernelModule &module) {
  return RowsEmitter(op, module).emit();
}

/// Reduces columns [first, last) of one segment, reading it row by row.
static void emitSegmentTile(SegmentsOp op, KernelModule &module,
                            llvm::Value *segment, llvm::Value *first,
                            llvm::Value *last) {
  IrBuilder &ir = module.ir;
  BlockEmitter emitter(module);
  const auto getOffset = [&](llvm::Value *number) {
    return ir.CreateSExt(
        emitter.emitBlock(op.getOffset().front(), Lanes{number})[0].value,
        ir.getInt64Ty());
  };
  llvm::Value *begin = getOffset(segment);
  llvm::Value *end = getOffset(ir.CreateAdd(segment, ir.getInt64(1)));
  const Size columns = op.getColumns().getSize();
  Reductions reduction(module, op.getReducerAttr(), Reductions::Length::Long,
                       columns == 1 ? 1 : kSegmentTileColumns / kLanes);
  llvm::Value *isPoisoned = ir.CreateICmpEQ(begin, ir.getInt64(kPoisoned));
  const auto finish = [&](Lanes column, llvm::Value *total) {
    total = ir.CreateSelect(isPoisoned,
                            llvm::ConstantFP::getNaN(total->getType()), total);
    emitter.emitBlock(op.getFinish().front(),
                      {Lanes{segment}, column, Lanes{total}});
  };
  // With one column, the lanes run down it.
  if (columns == 1) {
    reduction.reset();
    emitter.forLanes(
        ir.getInt64(0), ir.CreateSub(end, begin), std::nullopt,
        [&](Lanes place) {
          const Lanes row{ir.CreateAdd(begin, place.value), place.step};
          reduction.add(emitter, emitter.emitBlock(op.getTerm().front(),
                                                   {row, Lanes{first}}));
        });
    return finish({first}, reduction.getTotalsOfAllLanes().front().value);
  }
  const auto forColumns = [&](function_ref<void(Lanes)> body) {
    emitter.forLanes(first, last, columns, [&](Lanes column) {
      reduction.setSlot(ir.CreateUDiv(ir.CreateSub(column.value, first),
                                      ir.getInt64(kLanes)));
      body(column);
    });
  };
  forColumns([&](Lanes) { reduction.reset(); });
  cpu::emitLoop(ir, begin, end, 1, [&](llvm::Value *row) {
    forColumns([&](Lanes column) {
      reduction.add(emitter, emitter.emitBlock(op.getTerm().front(),
                                               {Lanes{row}, column}));
    });
  });
  forColumns([&](Lanes column) {
    finish(column, reduction.getTotalsOfEachLane().front().value);
  });
}

plan::Launch emitSegments(SegmentsOp op, KernelModule &module) {
  IrBuilder &ir = module.ir;
  const Size columns = op.getColumns().getSize();
  const Size segments = op.getCount().getSize();
  // A share of dynamic columns may be several tiles wide.
  const int64_t shares = std::max<int64_t>(
      1, llvm::divideCeil(columns.getHint(), kSegmentTileColumns));
  const int64_t rows = op.getRows().getSize().getHint() /
                           std::max<int64_t>(segments.getHint(), 1) +
                       1;
  const int64_t itemsPerTask = llvm::divideCeil(
      kTaskElements,
      rows * std::min(columns.getHint(), kSegmentTileColumns) + kItemOverhead);
  defineTask(module, segments * shares, itemsPerTask,
             [&](llvm::Value *begin, llvm::Value *end, llvm::Value *) {
               cpu::emitLoop(ir, begin, end, 1, [&](llvm::Value *item) {
                 llvm::Value *width = ir.getInt64(kSegmentTileColumns);
                 llvm::Value *share = ir.CreateURem(item, ir.getInt64(shares));
                 llvm::Value *all = module.getSize(columns);
                 cpu::emitLoop(
                     ir, ir.CreateMul(share, width), all,
                     shares * kSegmentTileColumns, [&](llvm::Value *first) {
                       emitSegmentTile(
                           op, module, ir.CreateUDiv(item, ir.getInt64(shares)),
                           first, module.min(ir.CreateAdd(first, width), all));
                     });
               });
             });
  return {.blocks =
              ceilDiv(module.context.toExpr(segments * shares), itemsPerTask)};
}

} // namespace mlir::gf::native
