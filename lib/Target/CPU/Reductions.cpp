#include "lib/Target/CPU/Reductions.h"

#include <limits>

namespace mlir::gf::native {

static constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// A softmax's maximum stays finite, so no step takes infinity from infinity.
static constexpr double kLargest = std::numeric_limits<float>::max();

Reductions::Reductions(KernelModule &module, ArrayRef<Attribute> reducers,
                       Length length, int64_t slots)
    : module(module), ir(module.ir), slot(ir.getInt64(0)) {
  const auto create = [&](llvm::Type *element) {
    llvm::Type *type = llvm::FixedVectorType::get(element, kLanes);
    return Variable{type, cpu::createLocal(ir, type, slots)};
  };
  for (const Attribute attribute : reducers) {
    const auto reducer = cast<ReducerAttr>(attribute);
    State &state = states.emplace_back(State{
        reducer, nullptr, create(ir.getFloatTy()),
        create(length == Length::Long ? ir.getDoubleTy() : ir.getFloatTy())});
    if (!reducer.isSum() && !reducer.isSoftmax())
      state.combiner = reducer.buildCombiner();
    if (reducer.isSoftmax() && length == Length::Strip)
      for (int64_t i = 0; i < cpu::kStripColumns; i += kLanes)
        state.held.push_back(create(ir.getFloatTy()));
  }
}

/// The term that changes no total.
static double getNeutralTerm(ReducerAttr reducer) {
  return reducer.isSoftmax() ? -kInfinity : reducer.getIdentity();
}

llvm::Value *Reductions::combine(const State &state, llvm::Value *lhs,
                                 llvm::Value *rhs) {
  BlockEmitter emitter(module);
  return emitter.toVector(
      emitter.emitBlock(state.combiner->front(), {Lanes{lhs}, Lanes{rhs}})[0]);
}

llvm::Value *Reductions::load(Variable variable) {
  return ir.CreateLoad(variable.type,
                       ir.CreateGEP(variable.type, variable.memory, slot));
}

void Reductions::store(Variable variable, llvm::Value *value) {
  ir.CreateStore(value, ir.CreateGEP(variable.type, variable.memory, slot));
}

void Reductions::reset() {
  for (const auto &[reducer, combiner, total, sum, held] : states) {
    for (const Variable term : held)
      store(term, llvm::ConstantFP::get(term.type, -kInfinity));
    if (!combiner)
      store(sum, llvm::ConstantFP::get(sum.type, 0));
    if (!reducer.isSum())
      store(total,
            llvm::ConstantFP::get(total.type, combiner ? reducer.getIdentity()
                                                       : -kLargest));
  }
}

void Reductions::rebase(const State &state, llvm::Value *largest) {
  llvm::Value *scale = emitExp(ir, ir.CreateFSub(load(state.total), largest));
  scale = ir.CreateFPExt(scale, state.sum.type);
  store(state.sum, ir.CreateFMul(load(state.sum), scale));
  store(state.total, largest);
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
      term =
          ir.CreateSelect(mask, term,
                          llvm::ConstantFP::get(term->getType(),
                                                getNeutralTerm(state.reducer)));
    if (state.combiner) {
      store(state.total, combine(state, load(state.total), term));
    } else if (state.reducer.isSum()) {
      store(state.sum, ir.CreateFAdd(load(state.sum),
                                     ir.CreateFPExt(term, state.sum.type)));
    } else if (!state.held.empty()) {
      store(state.total, raise(ir, load(state.total), term));
      for (const Variable variable : state.held) {
        llvm::Value *earlier = load(variable);
        store(variable, std::exchange(term, earlier));
      }
    } else {
      // A new maximum soon becomes rare, which leaves one exp for each term.
      llvm::Value *largest = load(state.total);
      cpu::emitIf(ir, ir.CreateOrReduce(ir.CreateFCmpOGT(term, largest)),
                  [&] { rebase(state, raise(ir, largest, term)); });
      addExponential(state, term);
    }
  }
}

void Reductions::addExponential(const State &state, llvm::Value *term) {
  term = emitExp(ir, ir.CreateFSub(term, load(state.total)));
  store(state.sum,
        ir.CreateFAdd(load(state.sum), ir.CreateFPExt(term, state.sum.type)));
}

SmallVector<Lanes> Reductions::getTotalsOfEachLane() {
  SmallVector<Lanes> totals;
  for (const auto &[reducer, combiner, total, sum, held] : states) {
    if (!reducer.isSum())
      totals.push_back({load(total)});
    if (!combiner)
      totals.push_back({ir.CreateFPTrunc(load(sum), total.type)});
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

llvm::Value *Reductions::combineLanes(const State &state) {
  llvm::Value *vector = load(state.total);
  for (int half = kLanes / 2; half > 0; half /= 2) {
    const auto partners = llvm::map_to_vector(
        llvm::seq<int>(kLanes), [&](int lane) { return lane ^ half; });
    vector = combine(state, vector, ir.CreateShuffleVector(vector, partners));
  }
  return ir.CreateExtractElement(vector, uint64_t{0});
}

SmallVector<Lanes> Reductions::getTotalsOfAllLanes() {
  SmallVector<Lanes> totals;
  for (const State &state : states) {
    if (state.combiner)
      totals.push_back({combineLanes(state)});
    if (state.reducer.isSoftmax())
      totals.push_back({ir.CreateFPMaximumReduce(load(state.total))});
    if (!state.held.empty())
      store(state.total, ir.CreateVectorSplat(kLanes, totals.back().value));
    else if (state.reducer.isSoftmax())
      rebase(state, ir.CreateVectorSplat(kLanes, totals.back().value));
    for (const Variable term : state.held)
      addExponential(state, load(term));
    if (!state.combiner)
      totals.push_back(
          {ir.CreateFPTrunc(sumLanes(ir, load(state.sum)), ir.getFloatTy())});
  }
  return totals;
}

} // namespace mlir::gf::native
