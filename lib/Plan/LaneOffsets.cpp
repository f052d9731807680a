#include "lib/Plan/LaneOffsets.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace mlir::gf {
namespace {

/// One lane's index.
struct Offset {
  AffineExpr base;
  int64_t constant = 0;
};

using KnownOffsets = DenseMap<Value, Offset>;

} // namespace

/// The part of the constant below what divides both base and divisor cannot
/// carry, so it goes to the remainder alone.
static Offset divide(Offset dividend, int64_t divisor, bool takesRemainder) {
  const int64_t common =
      std::gcd(dividend.base.getLargestKnownDivisor(), divisor);
  const int64_t low = llvm::mod(dividend.constant, common);
  const int64_t high = dividend.constant - low;
  if (common == divisor)
    return takesRemainder
               ? Offset{getAffineConstantExpr(0, dividend.base.getContext()),
                        low}
               : Offset{dividend.base.floorDiv(divisor), high / divisor};
  const AffineExpr rest = dividend.base + high;
  return takesRemainder ? Offset{rest % divisor, low}
                        : Offset{rest.floorDiv(divisor), 0};
}

static std::optional<Offset> evaluate(AffineExpr expr, ValueRange indices,
                                      const KnownOffsets &known) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return Offset{getAffineConstantExpr(0, expr.getContext()),
                  constant.getValue()};
  if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
    const auto found = known.find(indices[dim.getPosition()]);
    return found == known.end() ? std::nullopt : std::optional(found->second);
  }
  auto binary = cast<AffineBinaryOpExpr>(expr);
  const std::optional<Offset> lhs = evaluate(binary.getLHS(), indices, known);
  const std::optional<Offset> rhs = evaluate(binary.getRHS(), indices, known);
  if (!lhs || !rhs)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add)
    return Offset{lhs->base + rhs->base, lhs->constant + rhs->constant};
  if (rhs->base != 0 || expr.getKind() == AffineExprKind::CeilDiv)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Mul)
    return Offset{lhs->base * rhs->constant, lhs->constant * rhs->constant};
  return divide(*lhs, rhs->constant, expr.getKind() == AffineExprKind::Mod);
}

static std::optional<Offset> evaluate(Operation &op, KnownOffsets &known) {
  if (auto load = dyn_cast<LoadOp>(op); load && !load.getGuard())
    return evaluate(load.getMap().getResult(0), load.getIndices(), known);
  auto index = dyn_cast<IndexOp>(op);
  const std::optional<Offset> offset =
      index ? evaluate(index.getMap().getResult(0), index.getIndices(), known)
            : std::nullopt;
  if (offset)
    known[index] = *offset;
  return offset;
}

LaneOffsetMap findLaneOffsets(Block &block, int64_t lanes) {
  SmallVector<KnownOffsets> known(lanes);
  for (auto [lane, own] : llvm::enumerate(known)) {
    for (const BlockArgument each : block.getArguments())
      own[each] = {getAffineDimExpr(each.getArgNumber(), each.getContext())};
    Offset &column = own[block.getArguments().back()];
    column = {column.base * lanes, static_cast<int64_t>(lane)};
  }

  LaneOffsetMap found;
  for (Operation &op : block) {
    LaneOffsets offsets;
    for (KnownOffsets &own : known) {
      const std::optional<Offset> offset = evaluate(op, own);
      if (offset && (!offsets.base || offset->base == offsets.base)) {
        offsets.base = offset->base;
        offsets.lanes.push_back(offset->constant);
      }
    }
    if (offsets.lanes.size() != known.size())
      continue;
    const int64_t lowest = *llvm::min_element(offsets.lanes);
    offsets.base = offsets.base + lowest;
    for (int64_t &each : offsets.lanes)
      each -= lowest;
    found[&op] = std::move(offsets);
  }
  return found;
}

} // namespace mlir::gf
