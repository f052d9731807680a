#include "lib/Target/CPU/Reductions.h"

#include <limits>

namespace mlir::gf::native {

static constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// A softmax's maximum stays finite, so no step takes infinity from infinity.
static constexpr double kLargest = std::numeric_limits<float>::max();

Reductions::Reductions(IrBuilder &ir, ArrayRef<Attribute> reducers,
                       Length length, int64_t slots)
    : ir(ir), slot(ir.getInt64(0)) {
  const auto create = [&](llvm::Type *element) {
    llvm::Type *type = llvm::FixedVectorType::get(element, kLanes);
    return Variable{type, cpu::createLocal(ir, type, slots)};
  };
  for (const Attribute reducer : reducers) {
    State &state = states.emplace_back(State{
        cast<ReducerAttr>(reducer).getValue(), create(ir.getFloatTy()),
        create(length == Length::Long ? ir.getDoubleTy() : ir.getFloatTy())});
    if (state.reducer == Reducer::Softmax && length == Length::Strip)
      for (int64_t i = 0; i < cpu::kStripColumns; i += kLanes)
        state.kept.push_back(create(ir.getFloatTy()));
  }
}

llvm::Value *Reductions::load(Variable variable) {
  return ir.CreateLoad(variable.type,
                       ir.CreateGEP(variable.type, variable.memory, slot));
}

void Reductions::store(Variable variable, llvm::Value *value) {
  ir.CreateStore(value, ir.CreateGEP(variable.type, variable.memory, slot));
}

void Reductions::reset() {
  for (const auto &[reducer, largest, sum, kept] : states) {
    for (const Variable term : kept)
      store(term, llvm::ConstantFP::get(term.type, -kInfinity));
    if (reducer != Reducer::Max)
      store(sum, llvm::ConstantFP::get(sum.type, 0));
    if (reducer != Reducer::Sum)
      store(largest, llvm::ConstantFP::get(largest.type, reducer == Reducer::Max
                                                             ? -kInfinity
                                                             : -kLargest));
  }
}

void Reductions::rebase(const State &state, llvm::Value *largest) {
  llvm::Value *scale = emitExp(ir, ir.CreateFSub(load(state.largest), largest));
  scale = ir.CreateFPExt(scale, state.sum.type);
  store(state.sum, ir.CreateFMul(load(state.sum), scale));
  store(state.largest, largest);
}

/// A softmax's maximum after one more term. A NaN shows in the sum instead.
static llvm::Value *raise(IrBuilder &ir, llvm::Value *largest,
                          llvm::Value *term) {
  llvm::Value *finite = emitClamp(ir, term, -kInfinity, kLargest);
  return ir.CreateSelect(ir.CreateFCmpOGT(finite, largest), finite, largest);
}

void Reductions::add(BlockEmitter &emitter, ArrayRef<Lanes> terms) {
  for (const size_t i : llvm::seq(states.size())) {
    const State &state = states[i];
    llvm::Value *term = emitter.toVector(terms[i]);
    if (llvm::Value *mask = emitter.getMask())
      term = ir.CreateSelect(
          mask, term,
          llvm::ConstantFP::get(
              term->getType(), state.reducer == Reducer::Sum ? 0 : -kInfinity));
    if (state.reducer == Reducer::Max) {
      store(state.largest, ir.CreateMaximum(load(state.largest), term));
    } else if (state.reducer == Reducer::Sum) {
      store(state.sum, ir.CreateFAdd(load(state.sum),
                                     ir.CreateFPExt(term, state.sum.type)));
    } else if (!state.kept.empty()) {
      store(state.largest, raise(ir, load(state.largest), term));
      for (const Variable variable : state.kept) {
        llvm::Value *earlier = load(variable);
        store(variable, std::exchange(term, earlier));
      }
    } else {
      // A new maximum soon becomes rare, which leaves one exp for each term.
      llvm::Value *largest = load(state.largest);
      cpu::emitIf(ir, ir.CreateOrReduce(ir.CreateFCmpOGT(term, largest)),
                  [&] { rebase(state, raise(ir, largest, term)); });
      addExponential(state, term);
    }
  }
}

void Reductions::addExponential(const State &state, llvm::Value *term) {
  term = emitExp(ir, ir.CreateFSub(term, load(state.largest)));
  store(state.sum,
        ir.CreateFAdd(load(state.sum), ir.CreateFPExt(term, state.sum.type)));
}

SmallVector<Lanes> Reductions::getTotalsOfEachLane() {
  SmallVector<Lanes> totals;
  for (const auto &[reducer, largest, sum, kept] : states) {
    if (reducer != Reducer::Sum)
      totals.push_back({load(largest)});
    if (reducer != Reducer::Max)
      totals.push_back({ir.CreateFPTrunc(load(sum), largest.type)});
  }
  return totals;
}

/// Adds halves, in an order that does not depend on the host.
static llvm::Value *sumLanes(IrBuilder &ir, llvm::Value *vector) {
  for (int half = kLanes / 2; half > 0; half /= 2) {
    llvm::Value *low =
        ir.CreateShuffleVector(vector, llvm::to_vector(llvm::seq(half)));
    llvm::Value *high = ir.CreateShuffleVector(
        vector, llvm::to_vector(llvm::seq(half, 2 * half)));
    vector = ir.CreateFAdd(low, high);
  }
  return ir.CreateExtractElement(vector, uint64_t{0});
}

SmallVector<Lanes> Reductions::getTotalsOfAllLanes() {
  SmallVector<Lanes> totals;
  for (const State &state : states) {
    if (state.reducer != Reducer::Sum)
      totals.push_back({ir.CreateFPMaximumReduce(load(state.largest))});
    if (!state.kept.empty())
      store(state.largest, ir.CreateVectorSplat(kLanes, totals.back().value));
    else if (state.reducer == Reducer::Softmax)
      rebase(state, ir.CreateVectorSplat(kLanes, totals.back().value));
    for (const Variable term : state.kept)
      addExponential(state, load(term));
    if (state.reducer != Reducer::Max)
      totals.push_back(
          {ir.CreateFPTrunc(sumLanes(ir, load(state.sum)), ir.getFloatTy())});
  }
  return totals;
}

} // namespace mlir::gf::native
