// Builds primitives with inferred types. A decomposition or a derivative reads
// like its formula:
//
//   Value x = g.widen(getX());
//   return {g.convert(g.mul(x, g.sigmoid(x)), getElementType(getResult()))};
//
// Every operand must know its sizes (see Tensors.h).
#pragma once

#include "dialect/Graph/Origin.h"

namespace mlir::gf {

class GraphBuilder {
public:
  /// Inserts wherever `builder`, which may be a rewriter, does. The new ops get
  /// the location and the origin of `source`.
  GraphBuilder(OpBuilder &builder, Operation *source)
      : builder(builder), loc(source->getLoc()), origin(getOrigin(source)) {}

  OpBuilder &getBuilder() const { return builder; }
  Location getLoc() const { return loc; }
  void setSource(Operation *source) {
    loc = source->getLoc();
    origin = getOrigin(source);
  }
  Type f32() const { return builder.getF32Type(); }
  Type i1() const { return builder.getI1Type(); }
  Type i32() const { return builder.getI32Type(); }
  Type i64() const { return builder.getI64Type(); }

  template <typename Op, typename... Args>
  Op create(Args &&...args) {
    Op op = Op::create(builder, loc, std::forward<Args>(args)...);
    decideTypes(op);
    return op;
  }
  /// For `create`: a result's type that the op's rules decide.
  Type open(Type elementType = {}) const;

  // Constants.

  /// A tensor of rank 0, of any element type.
  Value scalar(double value, Type elementType);
  Value integer(int64_t value, Type elementType);
  Value scalarLike(double value, Value like) {
    return scalar(value, getElementType(like));
  }
  Value zeros(ArrayRef<Size> sizes, Type elementType);
  /// A size as a tensor of rank 0.
  Value size(const Size &size, Type elementType);
  Value iota(ArrayRef<Size> sizes, int64_t axis);

  // Pointwise ops. A number stands for a scalar of the other operand's type.

  template <typename Op>
  Value unary(Value x) {
    return create<Op>(x.getType(), x);
  }
  template <typename Op, typename Lhs, typename Rhs>
  Value binary(Lhs lhs, Rhs rhs) {
    auto [a, b] = toValues(lhs, rhs);
    return create<Op>(open(), a, b);
  }
  Value add(auto lhs, auto rhs) { return binary<AddOp>(lhs, rhs); }
  Value sub(auto lhs, auto rhs) { return binary<SubOp>(lhs, rhs); }
  Value mul(auto lhs, auto rhs) { return binary<MulOp>(lhs, rhs); }
  Value div(auto lhs, auto rhs) { return binary<DivOp>(lhs, rhs); }
  Value maximum(auto lhs, auto rhs) { return binary<MaximumOp>(lhs, rhs); }
  Value minimum(auto lhs, auto rhs) { return binary<MinimumOp>(lhs, rhs); }
  Value neg(Value x) { return unary<NegOp>(x); }
  Value abs(Value x) { return unary<AbsOp>(x); }
  Value exp(Value x) { return unary<ExpOp>(x); }
  Value log(Value x) { return unary<LogOp>(x); }
  Value log1p(Value x) { return unary<Log1pOp>(x); }
  Value sigmoid(Value x) { return unary<SigmoidOp>(x); }

  Value compare(auto lhs, Predicate predicate, auto rhs) {
    auto [a, b] = toValues(lhs, rhs);
    return create<CompareOp>(open(i1()), a, b, predicate);
  }
  Value select(Value mask, auto onTrue, auto onFalse) {
    auto [a, b] = toValues(onTrue, onFalse);
    return create<SelectOp>(open(), mask, a, b);
  }
  Value both(Value lhs, Value rhs) { return select(lhs, rhs, 0); }
  Value either(Value lhs, Value rhs) { return select(lhs, 1, rhs); }

  /// To any element type: nothing if `x` has it, a gf.convert between floats,
  /// and otherwise a gf.cast.
  Value convert(Value x, Type elementType);
  Value widen(Value x) { return convert(x, f32()); }
  Value accumulate(ValueRange terms, Type elementType);

  // Shapes. Those that would change nothing return their operand.

  Value broadcast(Value x, ArrayRef<Size> sizes);
  Value reshape(Value x, ArrayRef<Size> sizes);
  /// Inserts an axis of size 1, which becomes the result's `axis`; -1 appends.
  Value unsqueeze(Value x, int64_t axis);
  Value slice(Value x, int64_t axis, const Size &start, const Size &stop,
              int64_t step = 1);
  /// The result's `axis` has `length` elements.
  Value pad(Value x, int64_t axis, const Size &length, const Size &start,
            int64_t step = 1);
  Value concat(ValueRange inputs, int64_t axis, bool interleaved = false);
  Value transpose(Value x, ArrayRef<int64_t> permutation);

  // Reductions, indexing and GEMMs.

  /// Applies the op called `name`, which has the reduction interface.
  Value reduce(OperationName name, Value x, ArrayRef<int64_t> axes,
               bool keepDims = false);
  template <typename Op>
  Value reduce(Value x, ArrayRef<int64_t> axes, bool keepDims = false) {
    return axes.empty() ? x : create<Op>(open(), x, axes, keepDims);
  }
  Value sum(Value x, ArrayRef<int64_t> axes, bool keepDims = false);
  Value max(Value x, ArrayRef<int64_t> axes, bool keepDims = false);
  Value sumAll(Value x);
  /// The transpose of a broadcast from `sizes`. If it sums, it does so in f32.
  Value sumTo(Value x, ArrayRef<Size> sizes);
  /// `total / count` in f32, where a count of 0 comes with a total of 0.
  Value divideByCount(Value total, const Size &count);
  SoftmaxStatsOp softmaxStats(Value x);
  Value gather(Value source, Value index);
  Value gatherAlong(Value source, Value index);
  SortByKeyOp sortByKey(Value keys, const Size &numKeys);
  Value evenOffsets(const Size &groups, const Size &length);
  Value groupOfRow(Value offsets, const Size &rows);
  Value segmentSum(Value x, Value offsets);
  /// `offsets` is null for a dense GEMM.
  Value matmul(Value lhs, Value rhs, Value offsets, bool transposeLhs,
               bool transposeRhs);

private:
  void decideTypes(Operation *op);

  using Pair = std::pair<Value, Value>;
  static Pair toValues(Value lhs, Value rhs) { return {lhs, rhs}; }
  Pair toValues(Value lhs, double rhs) { return {lhs, scalarLike(rhs, lhs)}; }
  Pair toValues(double lhs, Value rhs) { return {scalarLike(lhs, rhs), rhs}; }

  OpBuilder &builder;
  Location loc;
  OriginAttr origin;
};

} // namespace mlir::gf
