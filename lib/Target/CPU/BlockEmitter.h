#pragma once

#include "lib/Plan/LaneOffsets.h"
#include "lib/Target/CPU/KernelModule.h"

namespace mlir::gf::native {

/// The width of every vector. LLVM splits it on hosts with narrower registers,
/// so the order of a reduction is the same on all of them.
constexpr int64_t kLanes = 16;

/// What a scalar of a block is in each lane: a vector, or else a scalar that
/// grows by `step` from one lane to the next.
struct Lanes {
  llvm::Value *value = nullptr;
  int64_t step = 0;

  bool isVector() const { return value->getType()->isVectorTy(); }
  bool isUniform() const { return !isVector() && step == 0; }
};

/// Emits blocks that are written for one element, for `kLanes` at once. What is
/// the same in all lanes stays scalar.
class BlockEmitter {
public:
  explicit BlockEmitter(KernelModule &module) : module(module), ir(module.ir) {}

  /// Gives what `block` yields.
  SmallVector<Lanes> emitBlock(Block &block, ArrayRef<Lanes> arguments);
  /// The same for a block whose last argument is a column, of which the first
  /// lane has a multiple of `kLanes`. Lanes that share elements then share a
  /// load.
  SmallVector<Lanes> emitAlignedBlock(Block &block, ArrayRef<Lanes> arguments);
  void emitOp(Operation *op);
  void bind(ValueRange scalars, ArrayRef<Lanes> lanes);
  Lanes get(Value scalar) const { return values.at(scalar); }

  /// Calls `body` for the lanes of [begin, end), with the mask set for a last
  /// vector that is not full. `begin` is a multiple of `kLanes`, and `end` is
  /// one too or else is `extent`, if that is given.
  void forLanes(llvm::Value *begin, llvm::Value *end,
                const std::optional<Size> &extent,
                function_ref<void(Lanes)> body);
  /// The lanes that are live, or null if all are.
  llvm::Value *getMask() const { return mask; }
  llvm::Value *toVector(Lanes lanes);

  struct Footprint {
    llvm::Value *lines; ///< As `cpu::Body::footprint` takes them.
    llvm::Value *count; ///< A local i64.
  };
  /// If set, accesses to runs of elements are listed here, and nothing else
  /// has an effect.
  std::optional<Footprint> footprint;

private:
  /// A scalar if `lanes` is uniform, and otherwise a vector.
  llvm::Value *materialize(Lanes lanes);
  Lanes emitOffset(AffineExpr expr, ArrayRef<Lanes> indices);
  Lanes emitOffset(AffineExpr expr, ValueRange indices);
  /// Nothing unless `op` keeps indices a constant step apart.
  std::optional<Lanes> emitLinear(Operation *op);
  void emitElementwise(Operation *op);
  void emitReport(ReportOp op);

  // In Accesses.cpp.
  llvm::Value *emitLoad(LoadOp op);
  llvm::Value *emitSharedLoad(LoadOp op, llvm::Value *base,
                              const LaneOffsets &offsets);
  void emitStore(StoreOp op);
  llvm::Value *getRunMask(int64_t step);
  void listRun(llvm::Value *address, int64_t bytes);

  KernelModule &module;
  IrBuilder &ir;
  DenseMap<Value, Lanes> values;
  llvm::Value *mask = nullptr;
};

/// A result of an op of `arith` or `math`, or of `gfk.round`, from operands
/// that are all scalars or all vectors. Null if the op has no form here.
llvm::Value *emitArithmetic(IrBuilder &ir, OpResult result,
                            ArrayRef<llvm::Value *> operands);
llvm::Value *emitFloorDivide(IrBuilder &ir, llvm::Value *lhs, llvm::Value *rhs);
/// `kLanes` of the elements of `vector`, `step` apart.
llvm::Value *takeEvery(IrBuilder &ir, llvm::Value *vector, int64_t step,
                       int64_t first = 0);
/// The bits that a tensor with elements of `type` holds for `value`.
llvm::Value *toStored(IrBuilder &ir, llvm::Value *value, Type type);
/// For f32, integers and indices.
llvm::Type *convertType(IrBuilder &ir, Type type);

} // namespace mlir::gf::native
