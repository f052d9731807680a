#include "passes/Fusion/Kernels/IndexSpace.h"

#include "dialect/Kernel/KernelOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/MathExtras.h"

namespace mlir::gf {

static Index getAtom(size_t number) {
  Index index;
  index.terms.emplace_back(number, 1);
  return index;
}

Index operator+(Index lhs, const Index &rhs) {
  lhs.constant = lhs.constant + rhs.constant;
  for (const auto &term : rhs.terms) {
    auto *place = llvm::lower_bound(lhs.terms, term, llvm::less_first());
    if (place == lhs.terms.end() || place->first != term.first)
      lhs.terms.insert(place, term);
    else
      place->second = place->second + term.second;
  }
  return lhs;
}

Index operator*(Index lhs, const Size &scale) {
  if (scale == 0)
    return 0;
  lhs.constant = lhs.constant * scale;
  for (auto &term : lhs.terms)
    term.second = term.second * scale;
  return lhs;
}

llvm::hash_code Index::hash() const {
  return llvm::hash_combine(llvm::hash_combine_range(terms), constant);
}

Index IndexSpace::addVariable(Value index, const Size &extent) {
  if (extent == 1)
    return 0;
  atoms.push_back(
      {.kind = Atom::Kind::Variable, .variable = index, .highest = extent - 1});
  return getAtom(atoms.size() - 1);
}

std::optional<Size> IndexSpace::getHighest(const Index &index) const {
  Size highest = index.constant;
  for (const auto &[number, scale] : index.terms) {
    const std::optional<Size> &own = atoms[number].highest;
    if (!own)
      return std::nullopt;
    highest = highest + *own * scale;
  }
  return highest;
}

std::optional<bool> IndexSpace::isWithin(const Index &index, const Size &begin,
                                         const Size &end) const {
  const Size &lowest = index.constant;
  const std::optional<Size> highest = getHighest(index);
  if (end.isAtMost(begin) || end.isAtMost(lowest) ||
      (highest && highest->isAtMost(begin - 1)))
    return false;
  if (highest && begin.isAtMost(lowest) && highest->isAtMost(end - 1))
    return true;
  return std::nullopt;
}

std::pair<Index, Index> IndexSpace::split(const Index &index,
                                          const Size &divisor) {
  if (divisor == 0)
    return {0, 0};
  Index quotient, rest = index.constant;
  if (const std::optional<Size> whole = index.constant.divideExactly(divisor)) {
    quotient = *whole;
    rest = 0;
  } else if (index.constant.isStatic() && divisor.isStatic()) {
    quotient = llvm::divideFloorSigned(index.constant.getStatic(),
                                       divisor.getStatic());
    rest = llvm::mod(index.constant.getStatic(), divisor.getStatic());
  }
  // No dividend may be negative: C++ would divide it the wrong way.
  const bool mayTakeTerms = Size(0).isAtMost(rest.constant);
  for (const auto &[number, scale] : index.terms) {
    if (const auto whole = scale.divideExactly(divisor); whole && mayTakeTerms)
      quotient.terms.emplace_back(number, *whole);
    else
      rest.terms.emplace_back(number, scale);
  }
  if (rest == 0 || isWithin(rest, 0, divisor) == true)
    return {quotient, rest};

  const auto [found, isNew] =
      quotients.try_emplace({rest, divisor}, atoms.size());
  if (isNew) {
    std::optional<Size> highest = getHighest(rest);
    if (highest && highest->isStatic() && divisor.isStatic())
      highest = highest->getStatic() / divisor.getStatic();
    else if (highest && (highest = (*highest + 1).divideExactly(divisor)))
      highest = *highest - 1;
    atoms.push_back({Atom::Kind::Quotient, {}, rest, divisor, highest});
    atoms.push_back({Atom::Kind::Remainder, {}, rest, divisor, divisor - 1});
  }
  return {quotient + getAtom(found->second), getAtom(found->second + 1)};
}

Coordinates IndexSpace::delinearize(Index offset, ArrayRef<Size> sizes) {
  Coordinates coordinates(sizes.size());
  for (size_t axis = sizes.size(); axis > 1; --axis)
    std::tie(offset, coordinates[axis - 1]) = split(offset, sizes[axis - 1]);
  if (!sizes.empty() && sizes.front() != 1)
    coordinates.front() = offset;
  return coordinates;
}

// n (x / n) + x % n = x. A dividend's atoms are older than its quotient, so one
// pass from the newest finds them all.
Index IndexSpace::recombine(Index index) const {
  auto &terms = index.terms;
  for (size_t place = terms.size(); place-- > 1;) {
    const auto [number, scale] = terms[place];
    const Atom &atom = atoms[number];
    if (atom.kind != Atom::Kind::Remainder ||
        terms[place - 1] != std::pair(number - 1, scale * atom.divisor))
      continue;
    terms.erase(terms.begin() + place - 1, terms.begin() + place + 1);
    index = index + atom.dividend * scale;
    place = terms.size();
  }
  return index;
}

Index IndexSpace::linearize(ArrayRef<Index> coordinates,
                            ArrayRef<Size> sizes) const {
  Index offset;
  for (auto [coordinate, size] : llvm::zip_equal(coordinates, sizes))
    offset = std::move(offset) * size + coordinate;
  return recombine(std::move(offset));
}

Value IndexSpace::buildAtom(OpBuilder &builder, Location loc, unsigned number) {
  const Atom &atom = atoms[number];
  if (atom.kind == Atom::Kind::Variable)
    return atom.variable;
  if (const Value known = values.lookup(number))
    return known;
  const bool isQuotient = atom.kind == Atom::Kind::Quotient;
  Value value;
  if (atom.divisor.isStatic()) {
    const auto [map, operands] = bind(builder, loc, atom.dividend);
    const AffineExpr dividend = map.getResult(0);
    const int64_t divisor = atom.divisor.getStatic();
    value =
        IndexOp::create(builder, loc, builder.getIndexType(),
                        AffineMap::get(operands.size(), 0,
                                       isQuotient ? dividend.floorDiv(divisor)
                                                  : dividend % divisor),
                        operands);
  } else {
    const Value dividend = build(builder, loc, atom.dividend);
    // An empty tensor's elements are still computed, under a false guard.
    const Value divisor =
        arith::MaxSIOp::create(builder, loc, build(builder, loc, atom.divisor),
                               arith::ConstantIndexOp::create(builder, loc, 1));
    value = isQuotient
                ? Value(arith::DivUIOp::create(builder, loc, dividend, divisor))
                : arith::RemUIOp::create(builder, loc, dividend, divisor);
  }
  return values[number] = value;
}

std::pair<AffineMap, SmallVector<Value>>
IndexSpace::bind(OpBuilder &builder, Location loc, const Index &index) {
  AffineExpr sum = builder.getAffineConstantExpr(0);
  SmallVector<Value> operands;
  const auto add = [&](Value operand, int64_t factor) {
    sum = sum + builder.getAffineDimExpr(operands.size()) * factor;
    operands.push_back(operand);
  };
  // The number stays in the map, where the emitters see the alignment it gives.
  const auto addDynamicPart = [&](Value atom, const Size &scale) {
    const Size dynamic = scale - scale.getConstant();
    if (dynamic == 0)
      return;
    const Value size = arith::IndexCastOp::create(
        builder, loc, builder.getIndexType(),
        SymbolOp::create(builder, loc, builder.getI64Type(),
                         SizeAttr::get(builder.getContext(),
                                       dynamic / dynamic.getFactor())));
    add(atom ? arith::MulIOp::create(builder, loc, atom, size) : size,
        dynamic.getFactor());
  };
  for (const auto &[number, scale] : index.terms) {
    const Value atom = buildAtom(builder, loc, number);
    addDynamicPart(atom, scale);
    if (scale.getConstant() != 0)
      add(atom, scale.getConstant());
  }
  addDynamicPart({}, index.constant);
  return {
      AffineMap::get(operands.size(), 0, sum + index.constant.getConstant()),
      operands};
}

Value IndexSpace::build(OpBuilder &builder, Location loc, const Index &index) {
  const auto [map, operands] = bind(builder, loc, index);
  if (map.isIdentity())
    return operands.front();
  return IndexOp::create(builder, loc, builder.getIndexType(), map, operands);
}

} // namespace mlir::gf
