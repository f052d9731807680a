// Rewrites of backward that move or drop roundings between linear ops. With `s`
// a scale for each row:
//
//   (s C) W = s (C W)        (s C)ᵀ A = Cᵀ (s A)       ⟨t C, A W⟩ = t ⟨C Wᵀ, A⟩
//
// After the first two, the GEMMs gather C as they load. After the third,
// nothing reads A W. They hold for a W with an adapter too, because
// A W + (A a) b is A (W + a b), whose transpose takes C to C Wᵀ + (C bᵀ) aᵀ.
#include "passes/Autodiff/Factors.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"
#include "passes/Support/Heads.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

namespace mlir::gf {

#define GEN_PASS_DEF_REASSOCIATEPASS
#include "passes/Passes.h.inc"

namespace {

/// A sum along rows, over a forward value that is affine in some GEMMs.
struct Dot {
  SumOp sum;
  /// What that value is multiplied by.
  Product weights;
  SmallVector<Term> terms;
  /// For each term that has a GEMM: backward's `C Wᵀ`.
  SmallVector<MatmulOp> transposes;
};

/// Two terms of a dot that are `A W` and `(scale A a) b`.
struct Adapter {
  size_t wide, narrow;
  Product scale;
  /// Backward's GEMM by `aᵀ`, whose result is added to that by `Wᵀ`.
  MatmulOp inner;
};

class Reassociator {
public:
  explicit Reassociator(const Entry &entry) : pair(entry) {}
  void run();

private:
  Value times(GraphBuilder &g, Value start, const Product &product) {
    return multiply(g, start, product,
                    [&](Value value) { return pair.reach(value); });
  }
  MatmulOp findTranspose(MatmulOp forward, const Product &core);
  std::optional<Dot> matchDot(SumOp sum);
  std::pair<Value, Value>
  splitGatheredCore(GraphBuilder &g, const Product &core, GatherOp gather);
  Value sumRows(GraphBuilder &g, const Product &core, ArrayRef<Size> shape);
  Value getCore(Value operand, const Product &product);
  Value zeroUnusedRows(GraphBuilder &g, Value matrix, Value offsets);
  void moveScaleAfter(MatmulOp gemm);
  void moveScaleToOtherOperand(MatmulOp gemm);
  std::optional<Adapter> matchAdapter(const Dot &dot);
  void joinAdapter(Dot &dot, const Adapter &adapter);
  void moveDotBeforeGemms(const Dot &dot);

  TrainingPair pair;
  DenseMap<Attribute, SmallVector<MatmulOp>> gemmsByOrigin;
  /// The GEMMs' operands whose cores some dot needs.
  DenseSet<Value> needed;
  /// By operand. Null if it is better left as it is.
  DenseMap<Value, Value> cores;
  /// Each GEMM whose scale has been moved after it, without that scale.
  DenseMap<Operation *, Value> unscaled;
};

} // namespace

/// The only factor that differs from row to row and from column to column, if
/// that is a gather of rows.
static GatherOp findGather(const Product &core, ArrayRef<Size> shape) {
  const auto whole =
      llvm::filter_to_vector(core.factors, [&](const Factor &each) {
        return shape == ArrayRef(getSizes(each.value));
      });
  auto gather = whole.size() == 1 && whole[0].kind == Factor::Kind::Times
                    ? whole[0].value.getDefiningOp<GatherOp>()
                    : nullptr;
  return gather && getRank(gather.getSource()) == 2 ? gather : nullptr;
}

/// In f16 a scale may be what keeps a value in range, so no other is rounded
/// without it.
static bool canDropScale(const Product &core, Value operand) {
  if (!getElementType(operand).isF16())
    return true;
  return core.factors.size() == 1 &&
         core.factors[0].value.getType() == operand.getType() &&
         findGather(core, getSizes(operand));
}

MatmulOp Reassociator::findTranspose(MatmulOp forward, const Product &core) {
  // A head's gradients must stay linear in the loss's cotangent.
  if (isHead(forward))
    return {};
  // A scale cannot move onto gathered rows, so the core would be stored twice.
  if (forward.getLhs().getDefiningOp<GatherOp>() &&
      !findGather(core, getSizes(forward.getResult())))
    return {};
  for (MatmulOp gemm : gemmsByOrigin.lookup(getOrigin(forward)))
    if (!gemm.getTransposeLhs() &&
        gemm.getTransposeRhs() != forward.getTransposeRhs() &&
        pair.getForwardValue(gemm.getRhs()) == forward.getRhs() &&
        getSizes(gemm.getLhs()) == getSizes(forward.getResult()) &&
        findFactors(gemm.getLhs(), pair).getCore().hasFactorsOf(core) &&
        canDropScale(core, gemm.getLhs()))
      return gemm;
  return {};
}

std::optional<Dot> Reassociator::matchDot(SumOp sum) {
  const SmallVector<Size> shape = getSizes(sum.getX());
  if (shape.size() != 2 || shape[1] == 1 ||
      !llvm::is_contained(sum.getAxes(), 1))
    return std::nullopt;
  const Product product = findFactors(sum.getX(), pair);
  for (auto [place, factor] : llvm::enumerate(product.factors)) {
    if (factor.kind != Factor::Kind::Times || getSizes(factor.value) != shape ||
        Value(factor.value).getParentBlock() != &pair.getForward())
      continue;
    const auto isGemm = [&](Value value) {
      auto gemm = value.getDefiningOp<MatmulOp>();
      return gemm && !gemm.getTransposeLhs() && getSizes(value) == shape;
    };
    Dot dot{sum, product, findTerms(factor.value, isGemm)};
    dot.weights.factors.erase(dot.weights.factors.begin() + place);
    bool isComplete = true;
    for (const Term &term : dot.terms)
      if (term.main && isComplete)
        isComplete = dot.transposes.emplace_back(findTranspose(
                         term.main.getDefiningOp<MatmulOp>(),
                         (dot.weights * term.rest).getCore())) != nullptr;
    if (isComplete && !dot.transposes.empty())
      return dot;
  }
  return std::nullopt;
}

/// What is the same for every row is applied before the gather, and a mask of
/// rows to its index. Gives that source and that index.
std::pair<Value, Value> Reassociator::splitGatheredCore(GraphBuilder &g,
                                                        const Product &core,
                                                        GatherOp gather) {
  Product alongRow;
  Value index = pair.reach(gather.getIndex());
  for (const Factor &factor : core.factors) {
    if (factor.value == gather)
      continue;
    if (!isSameAlongRow(factor.value)) {
      alongRow.factors.push_back(factor);
      continue;
    }
    const Value mask =
        g.reshape(pair.reach(factor.value), getNumElements(factor.value));
    index = factor.kind == Factor::Kind::Where
                ? g.select(mask, index, kDropped)
                : g.select(mask, kDropped, index);
  }
  return {times(g, stripWidening(pair.reach(gather.getSource())), alongRow),
          index};
}

/// A gathered row is summed once, before the gather.
Value Reassociator::sumRows(GraphBuilder &g, const Product &core,
                            ArrayRef<Size> shape) {
  GatherOp gather = findGather(core, shape);
  if (!gather ||
      getTypicalElements(gather.getSource()) > getTypicalElements(gather))
    return g.sum(g.broadcast(times(g, {}, core), shape), {1},
                 /*keepDims=*/true);
  const auto [source, index] = splitGatheredCore(g, core, gather);
  return g.gather(g.sum(source, {1}, /*keepDims=*/true), index);
}

Value Reassociator::getCore(Value operand, const Product &product) {
  const auto [known, isNew] = cores.try_emplace(operand);
  if (!isNew)
    return known->second;
  const Product core = product.getCore();
  GatherOp gather = findGather(core, getSizes(operand));
  Operation *op = operand.getDefiningOp();
  if (!op || (!gather && !needed.contains(operand)) ||
      !canDropScale(core, operand))
    return {};
  OpBuilder builder(op);
  builder.setInsertionPointAfter(op);
  GraphBuilder g(builder, op);
  if (gather) {
    const auto [source, index] = splitGatheredCore(g, core, gather);
    g.setSource(gather);
    return known->second =
               g.gather(g.convert(source, getElementType(operand)), index);
  }
  return known->second =
             g.convert(g.broadcast(times(g, {}, core), getSizes(operand)),
                       getElementType(operand));
}

/// A ragged GEMM ignores what the rows past its last offset hold, so what
/// stands in for it must as well.
Value Reassociator::zeroUnusedRows(GraphBuilder &g, Value matrix,
                                   Value offsets) {
  const Value source = offsets ? pair.getForwardValue(offsets) : Value();
  if (!offsets || (source ? source : offsets).getDefiningOp<EvenOffsetsOp>())
    return matrix;
  const Value group =
      g.unsqueeze(g.groupOfRow(offsets, getSize(matrix, 0)), -1);
  return g.select(g.compare(group, Predicate::eq, kDropped), 0, matrix);
}

void Reassociator::moveScaleAfter(MatmulOp gemm) {
  const Product product = findFactors(gemm.getLhs(), pair);
  const Value core = getCore(gemm.getLhs(), product);
  if (!core)
    return;
  OpBuilder builder(gemm);
  GraphBuilder g(builder, gemm);
  Value result = unscaled[gemm] = g.matmul(
      core, gemm.getRhs(), gemm.getOffsets(), false, gemm.getTransposeRhs());
  if (const Product scale = product.getRowScale(); !scale.isOne()) {
    const Value each = g.broadcast(times(g, {}, scale), {getSize(core, 0), 1});
    result = g.mul(result, zeroUnusedRows(g, each, gemm.getOffsets()));
  }
  gemm.replaceAllUsesWith(result);
}

void Reassociator::moveScaleToOtherOperand(MatmulOp gemm) {
  if (gemm.getTransposeRhs())
    return;
  for (const unsigned side : {0, 1}) {
    const Value operand = gemm->getOperand(side),
                other = gemm->getOperand(1 - side);
    const Product product = findFactors(operand, pair),
                  scale = product.getRowScale();
    const Value source = pair.getForwardValue(other);
    // Forward's gathers are scaled where they are. Nothing is moved onto one.
    if (pair.getForwardValue(operand) ||
        (!scale.isOne() && (source ? source : other).getDefiningOp<GatherOp>()))
      continue;
    const Value core = getCore(operand, product);
    if (!core)
      continue;
    OpBuilder builder(gemm);
    GraphBuilder g(builder, gemm);
    gemm->setOperand(side, core);
    gemm->setOperand(1 - side,
                     g.convert(times(g, other, scale), getElementType(other)));
    return;
  }
}

/// The sum that `value` goes to, through conversions alone.
static OpOperand *findSummand(Value value) {
  while (value.hasOneUse() && isa<ConvertOp>(*value.user_begin()))
    value = value.user_begin()->getResult(0);
  return value.hasOneUse() && isa<AccumulateOp>(*value.user_begin())
             ? &*value.use_begin()
             : nullptr;
}

std::optional<Adapter> Reassociator::matchAdapter(const Dot &dot) {
  const auto mains = llvm::filter_to_vector(
      dot.terms, [](const Term &term) { return term.main != nullptr; });
  if (mains.size() != 2 || !mains[0].rest.hasFactorsOf(mains[1].rest) ||
      mains[0].rest.isNegated != mains[1].rest.isNegated)
    return std::nullopt;
  const auto getRows = [&](size_t term) {
    return mains[term].main.getDefiningOp<MatmulOp>().getLhs();
  };
  const size_t narrow = getSize(getRows(1), 1).getHint() <
                        getSize(getRows(0), 1).getHint(),
               wide = 1 - narrow;
  const SmallVector<Term> own = findTerms(getRows(narrow), [](Value value) {
    return isa_and_present<MatmulOp>(value.getDefiningOp());
  });
  auto forward = own.size() == 1 && own[0].main
                     ? own[0].main.getDefiningOp<MatmulOp>()
                     : nullptr;
  MatmulOp byW = dot.transposes[wide], byB = dot.transposes[narrow];
  OpOperand *host = findSummand(byW);
  if (!forward || !host || forward.getLhs() != getRows(wide) ||
      byW.getLhs() != byB.getLhs() || getElementType(byW.getLhs()).isF16() ||
      llvm::any_of(own[0].rest.factors, [](const Factor &each) {
        return each.isMask() || getRank(each.value) != 0;
      }))
    return std::nullopt;
  const Product expected = Product{{{byB}}} * own[0].rest;
  for (MatmulOp inner : gemmsByOrigin.lookup(getOrigin(forward))) {
    OpOperand *term = findSummand(inner);
    if (!term || term->getOwner() != host->getOwner() ||
        inner.getTransposeLhs() ||
        pair.getForwardValue(inner.getRhs()) != forward.getRhs() ||
        needed.contains(inner.getLhs()))
      continue;
    const Product found = findFactors(inner.getLhs(), pair);
    if (found.hasFactorsOf(expected) && found.isNegated == expected.isNegated)
      return Adapter{wide, narrow, own[0].rest, inner};
  }
  return std::nullopt;
}

void Reassociator::joinAdapter(Dot &dot, const Adapter &adapter) {
  MatmulOp inner = adapter.inner;
  OpBuilder builder(inner);
  GraphBuilder g(builder, inner);
  const Value rows =
      times(g, unscaled.at(dot.transposes[adapter.narrow]), adapter.scale);
  const Value term =
      g.matmul(g.convert(rows, getElementType(inner.getLhs())), inner.getRhs(),
               inner.getOffsets(), false, inner.getTransposeRhs());
  Value &wide = unscaled[dot.transposes[adapter.wide]];
  const Value both = g.accumulate({wide, term}, g.f32());
  wide.replaceAllUsesExcept(both, both.getDefiningOp());
  wide = both;
  OpOperand *old = findSummand(inner);
  old->getOwner()->eraseOperand(old->getOperandNumber());

  auto mains = llvm::make_filter_range(
      dot.terms, [](const Term &each) { return each.main != nullptr; });
  dot.terms.erase(&*std::next(mains.begin(), adapter.narrow));
  dot.transposes.erase(dot.transposes.begin() + adapter.narrow);
}

void Reassociator::moveDotBeforeGemms(const Dot &dot) {
  SumOp sum = dot.sum;
  OpBuilder builder(sum);
  GraphBuilder g(builder, sum);
  const MatmulOp *transpose = dot.transposes.begin();
  Value total;
  for (const auto &[main, rest] : dot.terms) {
    const Product product = dot.weights * rest;
    Value sums;
    if (main) {
      MatmulOp own = *transpose++;
      const Value rows =
          zeroUnusedRows(g, pair.save(main.getDefiningOp<MatmulOp>().getLhs()),
                         own.getOffsets());
      sums =
          g.sum(g.mul(unscaled.at(own), g.widen(rows)), {1}, /*keepDims=*/true);
    } else {
      sums = sumRows(g, product.getCore(), getSizes(sum.getX()));
    }
    // A row that a mask hides may hold NaN.
    const Value own =
        times(g, sums, product.getRowScale() * product.getRowMasks());
    total = total ? g.add(total, own) : own;
  }
  if (llvm::is_contained(sum.getAxes(), 0))
    total = g.sumAll(total);
  sum.replaceAllUsesWith(g.convert(g.reshape(total, getSizes(sum.getResult())),
                                   getElementType(sum)));
}

// rnd(A B) + rnd(C D) = A B + C D, which fusion makes one GEMM.
static void mergeGemmSums(AccumulateOp sum) {
  SmallVector<OpOperand *> terms;
  SmallVector<Value> gemms;
  for (OpOperand &term : sum->getOpOperands()) {
    const Value gemm = stripConverts(stripReshapes(stripConverts(term.get())));
    if (!term.get().hasOneUse() || !gemm.getDefiningOp<MatmulOp>() ||
        (!gemms.empty() && gemm.getType() != gemms.front().getType()))
      continue;
    terms.push_back(&term);
    gemms.push_back(gemm);
  }
  if (gemms.size() < 2)
    return;
  if (getSizes(gemms.front()) == getSizes(sum.getResult())) {
    for (auto [term, gemm] : llvm::zip_equal(terms, gemms))
      term->set(gemm);
    return;
  }
  OpBuilder builder(sum);
  GraphBuilder g(builder, sum);
  terms.front()->set(
      g.reshape(g.accumulate(gemms, g.f32()), getSizes(sum.getResult())));
  for (OpOperand *term : llvm::reverse(ArrayRef(terms).drop_front()))
    sum->eraseOperand(term->getOperandNumber());
}

void Reassociator::run() {
  Block &backward = pair.getBackward();
  const auto gemms = llvm::to_vector(backward.getOps<MatmulOp>());
  for (MatmulOp gemm : gemms)
    gemmsByOrigin[getOrigin(gemm)].push_back(gemm);
  SmallVector<Dot, 0> dots;
  for (SumOp sum : backward.getOps<SumOp>()) {
    std::optional<Dot> dot = matchDot(sum);
    if (!dot)
      continue;
    for (MatmulOp gemm : dot->transposes)
      needed.insert(gemm.getLhs());
    dots.push_back(std::move(*dot));
  }
  // One GEMM may serve several dots, which must then see it alike.
  const auto adapters = llvm::map_to_vector<0>(dots, [&](const Dot &dot) {
    const auto shares = [&](const Dot &other) {
      return llvm::any_of(other.transposes, [&](MatmulOp gemm) {
        return llvm::is_contained(dot.transposes, gemm);
      });
    };
    const std::optional<Adapter> adapter = matchAdapter(dot);
    return adapter && llvm::count_if(dots, shares) == 1 ? adapter
                                                        : std::nullopt;
  });
  for (MatmulOp gemm : gemms) {
    if (gemm.getTransposeLhs())
      moveScaleToOtherOperand(gemm);
    else
      moveScaleAfter(gemm);
  }
  for (auto [dot, adapter] : llvm::zip_equal(dots, adapters)) {
    if (!llvm::all_of(dot.transposes,
                      [&](MatmulOp gemm) { return unscaled.contains(gemm); }))
      continue;
    if (adapter)
      joinAdapter(dot, *adapter);
    moveDotBeforeGemms(dot);
  }
  for (AccumulateOp sum : llvm::to_vector(backward.getOps<AccumulateOp>()))
    mergeGemmSums(sum);
  // A dot may now use a GEMM that stood after it.
  sortTopologically(&backward);
  pair.prune();
}

namespace {

struct ReassociatePass : impl::ReassociatePassBase<ReassociatePass> {
  void runOnOperation() override {
    const SmallVector<Entry> entries = getDifferentiatedEntries(getOperation());
    if (!entries.empty() &&
        failed(enterPass(getOperation(), Form::Primitive, getArgument())))
      return signalPassFailure();
    for (const Entry &entry : entries)
      Reassociator(entry).run();
  }
};

} // namespace
} // namespace mlir::gf
