#pragma once

#include "lib/Target/CPU/BlockEmitter.h"

namespace mlir::gf::native {

/// Running reductions, with a separate total in each lane of each slot.
class Reductions {
public:
  /// How many terms there may be.
  enum class Length : uint8_t {
    Strip, ///< So few that a softmax keeps them until it knows their maximum.
    Short,
    Long, ///< Sums are in f64, so that their error does not grow.
  };

  Reductions(KernelModule &module, ArrayRef<Attribute> reducers, Length length,
             int64_t slots = 1);

  /// Has the other methods act on this slot. At first they act on slot 0.
  void setSlot(llvm::Value *number) { slot = number; }
  void reset();
  /// Adds one term to each reducer, in the lanes that are live.
  void add(BlockEmitter &emitter, ArrayRef<Lanes> terms);
  /// A softmax has two totals: its maximum and its sum.
  SmallVector<Lanes> getTotalsOfEachLane();
  SmallVector<Lanes> getTotalsOfAllLanes();

private:
  /// A vector for each slot.
  struct Variable {
    llvm::Type *type = nullptr;
    llvm::Value *memory = nullptr;
  };
  struct State {
    ReducerAttr reducer;
    /// Null for a sum and a softmax, which use `sum`.
    std::unique_ptr<Region> combiner;
    /// What the combiner has given so far, or a softmax's maximum.
    Variable total;
    Variable sum;
    /// A softmax's terms over a strip, the latest first.
    SmallVector<Variable, 4> held;
  };

  llvm::Value *load(Variable variable);
  void store(Variable variable, llvm::Value *value);
  void addExponential(const State &state, llvm::Value *term);
  void rebase(const State &state, llvm::Value *largest);

  llvm::Value *combine(const State &state, llvm::Value *lhs, llvm::Value *rhs);
  llvm::Value *combineLanes(const State &state);

  KernelModule &module;
  IrBuilder &ir;
  SmallVector<State> states;
  llvm::Value *slot;
};

} // namespace mlir::gf::native
