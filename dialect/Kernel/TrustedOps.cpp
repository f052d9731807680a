#include "dialect/Kernel/TrustedOps.h"

#include "dialect/Graph/Indices.h"
#include "dialect/Interfaces/OpDefinitions.h"

#define GET_OP_CLASSES
#include "dialect/Kernel/TrustedOps.cpp.inc"

namespace mlir::gf {

void GfkDialect::registerTrustedOps() {
  addOperations<
#define GET_OP_LIST
#include "dialect/Kernel/TrustedOps.cpp.inc"
      >();
}

void stateAlongRules(Rules &rules, const Named &source, const Named &index,
                     const Named &result) {
  rules.hasLastAxis(source);
  rules.shape(index, source.with(-1, index[-1]));
  rules.sameElements(result, source);
  rules.sameShape(result, index);
}

/// Up to this many indices a row, each column can afford to look at them all,
/// which lets the gradient fuse into whatever reads it.
constexpr int64_t kMaxComparedIndices = 16;

Value spreadAlong(GraphBuilder &g, Value dy, Value index, const Size &width) {
  int64_t axis = getRank(index) - 1;
  if (!getSize(index, axis).isStaticAtMost(kMaxComparedIndices)) {
    SmallVector<Size> sizes = getSizes(index);
    sizes.back() = width;
    Value sums = g.create<ScatterAlongOp>(getTensorType(sizes, g.f32()),
                                          g.widen(dy), index);
    if (!getIndexFacts(index).mayBePoisoned)
      return sums;
    Value missing = getMissingElement(g, index, g.f32());
    return g.add(sums, g.sum(missing, {axis}, /*keepDims=*/true));
  }
  bool isSingle = getSize(index, axis) == 1;
  if (!isSingle) {
    dy = g.unsqueeze(g.widen(dy), -1);
    index = g.unsqueeze(index, -1);
  }
  Value hit = g.compare(g.iota({width}, 0), Predicate::eq, index);
  Value spread =
      g.select(hit, dy, getMissingElement(g, index, getElementType(dy)));
  return isSingle ? spread : g.sum(spread, {axis});
}

// gather_along

void GatherAlongOp::stateRules(Rules &rules) {
  Named source{"source", getSource()}, index{"index", getIndex()};

  stateAlongRules(rules, source, index, {"result", getResult()});
}

IndexingMap GatherAlongOp::getIndexingMap(OpOperand &operand) {
  if (&operand == &getIndexMutable())
    return getIdentityMap(getIndex());
  return getIdentityMapExcept(getSource(), -1, AxisMap::indexed());
}

void GatherAlongOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  if (getSize(getSource(), -1).getFactor() > kMaxKeys) {
    grads.refuse() << "expected fewer than 2^31 columns in a tensor that is "
                      "indexed and needs a gradient, found "
                   << getSource().getType();
    return;
  }
  grads.add(getSource(), spreadAlong(g, grads.of(getResult()), getIndex(),
                                     getSize(getSource(), -1)));
}

// scatter_along

void ScatterAlongOp::stateRules(Rules &rules) {
  Named x{"x", getX()}, result{"result", getResult()};
  rules.hasLastAxis(x);
  rules.sameShape({"index", getIndex()}, x);
  rules.shape(result, x.with(-1, result[-1]));
}

IndexingMap ScatterAlongOp::getIndexingMap(OpOperand &operand) {
  return getIdentityMapExcept(operand.get(), -1, AxisMap::whole());
}

void ScatterAlongOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), g.gatherAlong(grads.of(getResult()), getIndex()));
}

// sort_by_key

void stateSortRules(Rules &rules, Operation *op) {
  Named keys{"keys", op->getOperand(0)}, offsets{"offsets", op->getResult(0)};
  rules.rank(keys, 1);
  rules.rank(offsets, 1);
  rules.atMost(1, offsets[0], "at least one offset");
  rules.sameShape({"order", op->getResult(1)}, keys);
  rules.sameShape({"rank", op->getResult(2)}, keys);
}

void SortByKeyOp::stateRules(Rules &rules) { stateSortRules(rules, *this); }

// group_of_row

void stateGroupOfRowRules(Rules &rules, Operation *op) {
  rules.offsets({"offsets", op->getOperand(0)});
  rules.rank({"result", op->getResult(0)}, 1);
}

void GroupOfRowOp::stateRules(Rules &rules) {
  stateGroupOfRowRules(rules, *this);
}

// segment_sum

void stateSegmentSumRules(Rules &rules, Operation *op) {
  Named x{"x", op->getOperand(0)};
  rules.rank(x, 2);
  Extent groups = rules.offsets({"offsets", op->getOperand(1)});
  rules.shape({"result", op->getResult(0)}, {groups, x[1]});
}

void SegmentSumOp::stateRules(Rules &rules) {
  stateSegmentSumRules(rules, *this);
}

void SegmentSumOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  Value groups = g.groupOfRow(getOffsets(), getSize(getX(), 0));
  grads.add(getX(), g.gather(grads.of(getResult()), groups));
}

// random

void RandomOp::stateRules(Rules &rules) {
  rules.broadcast({{"seed", getSeed()}, {"counter", getCounter()}},
                  {"result", getResult()});
}

Value RandomOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  const auto number = [&](uint64_t bits) {
    return s.integer(static_cast<int64_t>(bits), s.builder.getI64Type());
  };
  const auto shifted = [&](Value x, uint64_t places) {
    return s.create<arith::ShRUIOp>(x, number(places));
  };
  const auto fold = [&](Value x, uint64_t places) {
    return s.create<arith::XOrIOp>(x, shifted(x, places));
  };
  const auto times = [&](Value x, uint64_t factor) {
    return s.create<arith::MulIOp>(x, number(factor));
  };
  const auto mix = [&](Value x) {
    x = times(fold(x, 30), 0xbf58476d1ce4e5b9);
    return fold(times(fold(x, 27), 0x94d049bb133111eb), 31);
  };
  constexpr uint64_t kStep = 0x9e3779b97f4a7c15;
  const Value start = mix(s.create<arith::AddIOp>(operands[0], number(kStep)));
  const Value bits =
      mix(s.create<arith::AddIOp>(start, times(operands[1], kStep)));
  const Value top =
      s.create<arith::TruncIOp>(s.builder.getI32Type(), shifted(bits, 40));
  return s.create<arith::MulFOp>(
      s.create<arith::SIToFPOp>(s.builder.getF32Type(), top), s.real(0x1p-24));
}

// coarsen

Value CoarsenOp::buildScalar(ScalarBuilder &, ValueRange operands) {
  return operands[0];
}

void CoarsenOp::buildVjp(GraphBuilder &g, Gradients &grads) {
  grads.add(getX(), grads.of(getResult()));
}

// field

void FieldOp::stateRules(Rules &rules) {
  rules.require(getBits() >= 1 && getBits() <= 8, "'bits' from 1 to 8",
                getBits());
  rules.broadcast({{"word", getWord()}, {"shift", getShift()}},
                  {"result", getResult()});
}

Value FieldOp::buildScalar(ScalarBuilder &s, ValueRange operands) {
  return s.create<arith::AndIOp>(
      s.create<arith::ShRUIOp>(operands[0], operands[1]),
      s.integer((1 << getBits()) - 1, operands[0].getType()));
}

} // namespace mlir::gf
