// Loads and stores: of one element, of a run, or of one element for each lane.
#include "lib/Target/CPU/BlockEmitter.h"

namespace mlir::gf::native {

static constexpr int64_t kWidestStep = 4;

/// Whether the lanes' elements lie close enough for one wide access.
static bool isRun(Lanes offset) {
  return !offset.isVector() && offset.step >= 1 && offset.step <= kWidestStep;
}

static llvm::Type *getStoredType(IrBuilder &ir, Value tensor) {
  if (getElementTypeOrSelf(tensor).isF32())
    return ir.getFloatTy();
  return ir.getIntNTy(8 * getElementBytes(tensor));
}

static llvm::Value *fromStored(IrBuilder &ir, llvm::Value *stored, Type type) {
  using enum gradfuse::DType;
  switch (getDType(type)) {
  case BF16:
  case F16:
    return cpu::emitWiden(ir, stored, getDType(type));
  case I1:
    return ir.CreateIsNotNull(stored);
  case U8:
  case I8:
  case F8E4M3FN:
  case F8E5M2:
    return ir.CreateZExt(stored, stored->getType()->getWithNewBitWidth(32));
  case F32:
  case I32:
  case I64:
    return stored;
  }
  llvm_unreachable("an element type that the CPU cannot load");
}

llvm::Value *toStored(IrBuilder &ir, llvm::Value *value, Type type) {
  const auto like = [&](llvm::Type *element) {
    return value->getType()->getWithNewType(element);
  };
  using enum gradfuse::DType;
  switch (getDType(type)) {
  case BF16: {
    llvm::Value *bits =
        ir.CreateBitCast(emitRoundToBf16(ir, value), like(ir.getInt32Ty()));
    return ir.CreateTrunc(ir.CreateLShr(bits, 16), like(ir.getInt16Ty()));
  }
  case F16:
    return ir.CreateBitCast(ir.CreateFPTrunc(value, like(ir.getHalfTy())),
                            like(ir.getInt16Ty()));
  case I1:
    return ir.CreateZExt(value, like(ir.getInt8Ty()));
  case U8:
  case I8:
  case F8E4M3FN:
  case F8E5M2:
    return ir.CreateTrunc(value, like(ir.getInt8Ty()));
  case F32:
  case I32:
  case I64:
    return value;
  }
  llvm_unreachable("an element type that the CPU cannot store");
}

/// Moves lane i to i * step, with zeros between.
static llvm::Value *spread(IrBuilder &ir, llvm::Value *vector, int64_t step) {
  if (step == 1)
    return vector;
  SmallVector<int> lanes;
  for (const int64_t place : llvm::seq(kLanes * step))
    lanes.push_back(
        static_cast<int>(place % step == 0 ? place / step : kLanes));
  return ir.CreateShuffleVector(
      vector, llvm::Constant::getNullValue(vector->getType()), lanes);
}

llvm::Value *takeEvery(IrBuilder &ir, llvm::Value *vector, int64_t step,
                       int64_t first) {
  SmallVector<int> lanes;
  for (const int64_t lane : llvm::seq(kLanes))
    lanes.push_back(static_cast<int>(first + lane * step));
  return ir.CreateShuffleVector(vector, lanes);
}

llvm::Value *BlockEmitter::getRunMask(int64_t step) {
  return spread(ir, mask ? mask : toVector({ir.getTrue()}), step);
}

void BlockEmitter::listRun(llvm::Value *address, int64_t bytes) {
  llvm::Value *count = ir.CreateLoad(ir.getInt64Ty(), footprint->count);
  for (int64_t offset = 0; offset < bytes; offset += cpu::kCacheLineBytes) {
    llvm::Value *place =
        module.min(count, ir.getInt64(cpu::kMaxFootprintLines - 1));
    ir.CreateStore(ir.CreatePtrAdd(address, ir.getInt64(offset)),
                   ir.CreateGEP(ir.getPtrTy(), footprint->lines, place));
    count = ir.CreateAdd(place, ir.getInt64(1));
  }
  ir.CreateStore(count, footprint->count);
}

/// Loads every `step`th element, and nothing past the last of them.
static llvm::Value *loadWholeRun(IrBuilder &ir, llvm::Type *element,
                                 llvm::Value *address, int64_t step,
                                 llvm::Align align) {
  const int64_t width = step == 1 ? kLanes : kLanes * step / 2;
  llvm::Type *type = llvm::FixedVectorType::get(element, width);
  llvm::Value *low = ir.CreateAlignedLoad(type, address, align);
  if (step == 1)
    return low;
  const int64_t highStart = (kLanes - 1) * step + 1 - width;
  llvm::Value *high = ir.CreateAlignedLoad(
      type, ir.CreateConstGEP1_64(element, address, highStart), align);
  SmallVector<int> lanes;
  for (int64_t place = 0; place < kLanes * step; place += step)
    lanes.push_back(
        static_cast<int>(place < width ? place : place - highStart + width));
  return ir.CreateShuffleVector(low, high, lanes);
}

llvm::Value *BlockEmitter::emitSharedLoad(LoadOp op, llvm::Value *base,
                                          const LaneOffsets &offsets) {
  const Value tensor = op.getTensor();
  llvm::Type *element = getStoredType(ir, tensor);
  const int64_t count = offsets.countSpanned();
  llvm::Value *address = ir.CreateGEP(element, module.getAddress(tensor), base);
  llvm::Value *stored = ir.CreateAlignedLoad(
      count == 1 ? element : llvm::FixedVectorType::get(element, count),
      address, llvm::Align(getElementBytes(tensor)));
  if (count > 1)
    stored = ir.CreateShuffleVector(
        stored, SmallVector<int>(offsets.lanes.begin(), offsets.lanes.end()));
  return fromStored(ir, stored, getElementTypeOrSelf(tensor));
}

/// Looks each lane up in a table of `count` elements, which fits in a vector.
/// LLVM makes one permutation of it, in place of a gather.
static llvm::Value *permute(IrBuilder &ir, llvm::Value *table, int64_t count,
                            llvm::Type *element, llvm::Value *places,
                            llvm::Align align) {
  llvm::Type *type = llvm::FixedVectorType::get(element, kLanes);
  llvm::Value *entries = ir.CreateAlignedLoad(
      llvm::FixedVectorType::get(element, count), table, align);
  SmallVector<int> lanes;
  for (const int64_t lane : llvm::seq(kLanes))
    lanes.push_back(static_cast<int>(lane % count));
  // The freeze keeps the entries from being loaded one by one after all.
  entries = ir.CreateFreeze(ir.CreateShuffleVector(entries, lanes));
  places = ir.CreateAnd(
      ir.CreateTrunc(places, places->getType()->getWithNewBitWidth(32)),
      kLanes - 1);
  llvm::Value *found = llvm::PoisonValue::get(type);
  for (const uint64_t lane : llvm::seq<uint64_t>(kLanes))
    found = ir.CreateInsertElement(
        found,
        ir.CreateExtractElement(entries, ir.CreateExtractElement(places, lane)),
        lane);
  return found;
}

llvm::Value *BlockEmitter::emitLoad(LoadOp op) {
  const Value tensor = op.getTensor();
  llvm::Type *element = getStoredType(ir, tensor);
  const llvm::Align align(getElementBytes(tensor));
  const Lanes offset = emitOffset(op.getMap().getResult(0), op.getIndices());
  const Lanes guard =
      op.getGuard() ? values.at(op.getGuard()) : Lanes{ir.getTrue()};
  const auto finish = [&](llvm::Value *stored) {
    return fromStored(ir, stored, getElementTypeOrSelf(tensor));
  };
  const auto getType = [&](int64_t width) {
    return llvm::FixedVectorType::get(element, width);
  };

  llvm::Value *base = module.getAddress(tensor);
  if (!isRun(offset) && !(offset.isUniform() && guard.isUniform())) {
    llvm::Value *live = ir.CreateAnd(getRunMask(1), toVector(guard));
    llvm::Value *zeros = llvm::Constant::getNullValue(getType(kLanes));
    if (const Size count = getNumElements(tensor);
        count.isStaticAtMost(kLanes) && count != 0 && getRank(tensor) == 1)
      return finish(ir.CreateSelect(live,
                                    permute(ir, base, count.getStatic(),
                                            element, toVector(offset), align),
                                    zeros));
    return finish(ir.CreateMaskedGather(
        getType(kLanes), ir.CreateGEP(element, base, toVector(offset)), align,
        live, zeros));
  }
  llvm::Value *address = ir.CreateGEP(element, base, offset.value);
  if (op.getGuard() && guard.isUniform())
    address = ir.CreateSelect(guard.value, address, module.getZeros());
  if (offset.isUniform()) {
    llvm::LoadInst *load = ir.CreateAlignedLoad(element, address, align);
    if (module.isReadOnly(tensor))
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(ir.getContext(), {}));
    return finish(load);
  }

  const int64_t width = kLanes * offset.step;
  const auto load = [&](llvm::Value *live) {
    if (footprint)
      listRun(address, width * getElementBytes(tensor));
    if (!live)
      return loadWholeRun(ir, element, address, offset.step, align);
    llvm::Value *run = ir.CreateMaskedLoad(
        getType(width), address, align, spread(ir, live, offset.step),
        llvm::Constant::getNullValue(getType(width)));
    return takeEvery(ir, run, offset.step);
  };
  if (guard.isUniform())
    return finish(load(mask));

  // Most vectors of a concatenation lie outside any one piece, and a load with
  // no live lane would still take its time.
  llvm::Value *live = ir.CreateAnd(getRunMask(1), toVector(guard));
  llvm::Value *loaded = cpu::createLocal(ir, getType(kLanes));
  ir.CreateStore(llvm::Constant::getNullValue(getType(kLanes)), loaded);
  cpu::emitIf(ir, ir.CreateOrReduce(live),
              [&] { ir.CreateStore(load(live), loaded); });
  return finish(ir.CreateLoad(getType(kLanes), loaded));
}

static bool isFirstLaneAlone(llvm::Value *mask) {
  auto *known = dyn_cast_or_null<llvm::Constant>(mask);
  return known && known->getAggregateElement(0U)->isOneValue() &&
         known->getAggregateElement(1)->isNullValue();
}

void BlockEmitter::emitStore(StoreOp op) {
  const Value tensor = op.getTensor();
  const llvm::Align align(getElementBytes(tensor));
  const Lanes offset = emitOffset(op.getMap().getResult(0), op.getIndices());
  const Lanes value = values.at(op.getValue());
  const bool isScalar = offset.isUniform() && value.isUniform();
  llvm::Value *base = module.getAddress(tensor);
  llvm::Value *address =
      ir.CreateGEP(getStoredType(ir, tensor), base,
                   isScalar || isRun(offset) ? offset.value : toVector(offset));
  if (footprint) {
    if (isRun(offset))
      listRun(address, kLanes * offset.step * getElementBytes(tensor));
    return;
  }
  llvm::Value *stored =
      toStored(ir, materialize(value), getElementTypeOrSelf(tensor));
  if (!isScalar)
    stored = toVector({stored});
  if (isScalar || (isRun(offset) && offset.step == 1 && !mask))
    ir.CreateAlignedStore(stored, address, align);
  // LLVM 22 on AVX-512 turns a masked store of one truncated lane into a store
  // of the whole lane, which overwrites its neighbour.
  else if (isRun(offset) && isFirstLaneAlone(mask))
    ir.CreateAlignedStore(ir.CreateExtractElement(stored, uint64_t{0}), address,
                          align);
  else if (isRun(offset))
    ir.CreateMaskedStore(spread(ir, stored, offset.step), address, align,
                         getRunMask(offset.step));
  else
    ir.CreateMaskedScatter(stored, address, align, getRunMask(1));
}

} // namespace mlir::gf::native
