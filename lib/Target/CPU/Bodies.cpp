// The generated halves of the kernel templates that runtime/cpu/templates runs.
#include "lib/Target/CPU/Reductions.h"
#include "lib/Target/CPU/Templates.h"

namespace mlir::gf::native {

static_assert(cpu::kDroppedIndex == kDropped &&
              cpu::kPoisonedIndex == kPoisoned);

/// Defines `indices`. A region that is no lookup keeps its number.
static void defineIndices(KernelModule &module, ArrayRef<Region *> regions) {
  IrBuilder &ir = module.ir;
  module.define("indices", 3, 1, [&](ArrayRef<llvm::Value *> parameters) {
    llvm::Value *begin = parameters[1];
    for (const size_t which : llvm::seq(regions.size())) {
      if (regions[which]->getNumArguments() != 1)
        continue;
      cpu::emitIf(ir, ir.CreateICmpEQ(parameters[0], ir.getInt64(which)), [&] {
        cpu::emitLoop(ir, begin, parameters[2], 1, [&](llvm::Value *place) {
          llvm::Value *value =
              BlockEmitter(module)
                  .emitBlock(regions[which]->front(), Lanes{place})[0]
                  .value;
          value = ir.CreateSExtOrTrunc(value, ir.getInt32Ty());
          ir.CreateStore(value, ir.CreateGEP(ir.getInt32Ty(), parameters[3],
                                             ir.CreateSub(place, begin)));
        });
      });
    }
  });
}

static void emitDecode(GemmOp op, unsigned matrix, KernelModule &module,
                       ArrayRef<llvm::Value *> parameters) {
  IrBuilder &ir = module.ir;
  llvm::Value *group = parameters[1], *top = parameters[2],
              *left = parameters[4], *stride = parameters[6];
  const Type type = getElementTypeOrSelf(op.getMatrices().front());
  BlockEmitter emitter(module);
  cpu::emitLoop(ir, top, parameters[3], 1, [&](llvm::Value *row) {
    llvm::Value *to = ir.CreatePtrAdd(
        parameters[7], ir.CreateMul(ir.CreateSub(row, top), stride));
    emitter.forLanes(
        left, parameters[5], op.getStoredShape(matrix).second,
        [&](Lanes column) {
          const Lanes element = emitter.emitAlignedBlock(
              op.getGathers()[matrix].front(), {{group}, {row}, column})[0];
          llvm::Value *stored = toStored(ir, emitter.toVector(element), type);
          ir.CreateAlignedStore(stored,
                                ir.CreateGEP(stored->getType()->getScalarType(),
                                             to,
                                             ir.CreateSub(column.value, left)),
                                llvm::Align(sizeof(float)));
        });
  });
}

static void defineDecode(GemmOp op, KernelModule &module) {
  const auto decoded = llvm::filter_to_vector(
      llvm::seq<unsigned>(op.getMatrices().size()),
      [&](unsigned matrix) { return op.getLayout(matrix).getDecoded(); });
  if (decoded.empty())
    return;
  IrBuilder &ir = module.ir;
  module.define("decode", 7, 1, [&](ArrayRef<llvm::Value *> parameters) {
    for (const unsigned matrix : decoded)
      cpu::emitIf(ir, ir.CreateICmpEQ(parameters[0], ir.getInt64(matrix)),
                  [&] { emitDecode(op, matrix, module, parameters); });
  });
}

/// Each part's accumulators for the columns that start `first` into a row of a
/// strip.
static SmallVector<Lanes> loadAccumulators(GemmOp op, IrBuilder &ir,
                                           llvm::Value *row,
                                           llvm::Value *first) {
  const auto parts = static_cast<int64_t>(op.getParts());
  const int64_t step = op.getInterleaved() ? parts : 1;
  SmallVector<Lanes> acc;
  for (const int64_t part : llvm::seq(parts)) {
    llvm::Value *place =
        op.getInterleaved()
            ? ir.CreateMul(first, ir.getInt64(parts))
            : ir.CreateAdd(first,
                           ir.getInt64(part * cpu::kStripColumns / parts));
    llvm::Value *run = ir.CreateAlignedLoad(
        llvm::FixedVectorType::get(ir.getFloatTy(), kLanes * step),
        ir.CreateGEP(ir.getFloatTy(), row, place), llvm::Align(sizeof(float)));
    acc.push_back({takeEvery(ir, run, step, op.getInterleaved() ? part : 0)});
  }
  return acc;
}

/// The body of `epilogue`, or of `footprint` if the emitter lists one.
static void emitEpilogue(GemmOp op, KernelModule &module, BlockEmitter &emitter,
                         ArrayRef<llvm::Value *> parameters) {
  IrBuilder &ir = module.ir;
  llvm::Value *group = parameters[0], *begin = parameters[1];
  llvm::Value *strip = parameters[3];
  llvm::Value *acc = emitter.footprint ? nullptr : parameters[4];
  const Size columns = op.getN().getSize();
  llvm::Value *width = ir.getInt64(op.getTileColumns());
  llvm::Value *first = ir.CreateMul(strip, width);
  llvm::Value *last =
      module.min(ir.CreateAdd(first, width), module.getSize(columns));
  Reductions reductions(module, op.getReducers().getValue(),
                        Reductions::Length::Strip);
  Reductions maximum(module, {ReducerAttr::get(op.getContext(), "max")},
                     Reductions::Length::Strip);

  cpu::emitLoop(ir, begin, parameters[2], 1, [&](llvm::Value *row) {
    const auto getArguments = [&](Lanes column) {
      SmallVector<Lanes> arguments{Lanes{group}, Lanes{row}, column};
      if (acc) {
        llvm::Value *own = ir.CreateGEP(
            llvm::ArrayType::get(ir.getFloatTy(), cpu::kStripColumns), acc,
            ir.CreateSub(row, begin));
        arguments.append(
            loadAccumulators(op, ir, own, ir.CreateSub(column.value, first)));
      } else {
        arguments.append(op.getParts(),
                         {llvm::ConstantFP::get(ir.getFloatTy(), 0)});
      }
      return arguments;
    };
    SmallVector<Lanes> largest;
    if (op.hasMaximum()) {
      maximum.reset();
      emitter.forLanes(first, last, columns, [&](Lanes column) {
        maximum.add(emitter, emitter.emitBlock(op.getMaximum().front(),
                                               getArguments(column)));
      });
      largest = maximum.getTotalsOfAllLanes();
    }
    reductions.reset();
    emitter.forLanes(first, last, columns, [&](Lanes column) {
      SmallVector<Lanes> arguments = getArguments(column);
      arguments.append(largest);
      const SmallVector<Lanes> terms =
          emitter.emitBlock(op.getEpilogue().front(), arguments);
      if (acc)
        reductions.add(emitter, terms);
    });
    if (!acc || op.getFinish().empty())
      return;
    SmallVector<Lanes> arguments{Lanes{row}, Lanes{strip}};
    arguments.append(reductions.getTotalsOfAllLanes());
    arguments.append(largest);
    emitter.emitBlock(op.getFinish().front(), arguments);
  });
}

plan::Launch emitGemm(GemmOp op, KernelModule &module) {
  const KernelContext &context = module.context;
  const plan::SizeExpr m = context.toExpr(op.getM().getSize());
  std::vector<plan::Argument> words{
      toWord(getDType(getElementTypeOrSelf(op.getMatrices().front()))),
      toWord(op.getRaggedM()),
      toWord(op.getRaggedK()),
      context.toExpr(op.getGroups().getSize()),
      m,
      context.toExpr(op.getN().getSize()),
      toWord(op.getParts()),
      toWord(op.getInterleaved()),
      toWord(op.getKs().size())};
  for (auto [number, matrix] : llvm::enumerate(op.getMatrices())) {
    if (number % op.getMatricesPerTerm() == 0)
      words.emplace_back(context.toExpr(
          cast<SizeAttr>(op.getKs()[number / op.getMatricesPerTerm()])
              .getSize()));
    const LayoutAttr layout = op.getLayout(number);
    words.insert(words.end(),
                 {context.getView(matrix), context.toExpr(layout.getOffset()),
                  context.toExpr(layout.getRowStride()),
                  context.toExpr(layout.getGroupStride()),
                  toWord(layout.getKContiguous()),
                  toWord(layout.getDecoded()    ? cpu::RowSource::Decoded
                         : layout.getGathered() ? cpu::RowSource::Gathered
                                                : cpu::RowSource::Stored)});
  }
  module.setTemplate(cpu::KernelTemplate::Gemm, words);

  SmallVector<Region *> regions{&op.getOffset()};
  llvm::append_range(regions, llvm::make_pointer_range(op.getGathers()));
  defineIndices(module, regions);
  defineDecode(op, module);
  module.define("epilogue", 4, 1, [&](ArrayRef<llvm::Value *> parameters) {
    BlockEmitter emitter(module);
    emitEpilogue(op, module, emitter, parameters);
  });
  IrBuilder &ir = module.ir;
  const auto emitFootprint = [&](ArrayRef<llvm::Value *> parameters) {
    llvm::Value *count = cpu::createLocal(ir, ir.getInt64Ty());
    ir.CreateStore(ir.getInt64(0), count);
    BlockEmitter emitter(module);
    emitter.footprint = {parameters.back(), count};
    emitEpilogue(op, module, emitter, parameters);
    ir.CreateRet(ir.CreateLoad(ir.getInt64Ty(), count));
  };
  module.define("footprint", 4, 1, emitFootprint, ir.getInt64Ty());
  return {.blocks = min(m, 1), .info = countGemmCost(op, context)};
}

plan::Launch emitSort(SortOp op, KernelModule &module) {
  const KernelContext &context = module.context;
  const plan::SizeExpr count = context.toExpr(op.getCount().getSize());
  module.setTemplate(
      cpu::KernelTemplate::Sort,
      {count, context.toExpr(op.getNumKeys()), context.getView(op.getOffsets()),
       context.getView(op.getOrder()), context.getView(op.getRank())});
  defineIndices(module, &op.getKey());
  return {.blocks = 1,
          .info = {.bytesWritten =
                       (count * 2 + context.toExpr(op.getNumKeys() + 1)) *
                       toWord(sizeof(int32_t))}};
}

} // namespace mlir::gf::native
