// Puts each chain in a fusion, with its own copy of the scores and of all that
// has an element for each of them.
#include "dialect/Graph/Builder.h"
#include "passes/Fusion/Chains/Chain.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::gf {

#define GEN_PASS_DEF_GROUPCHAINSPASS
#include "passes/Passes.h.inc"

/// Whether all that `later` loads is there before `earlier` runs.
static bool isReadyAt(Operation *later, Operation *earlier) {
  llvm::SetVector<Value> needed(llvm::from_range, later->getOperands());
  for (size_t i = 0; i < needed.size(); ++i) {
    Operation *op = needed[i].getDefiningOp();
    if (!op || op->isBeforeInBlock(earlier))
      continue;
    if (!isElemental(op) && !isa<ScoresOp>(op))
      return false;
    needed.insert_range(op->getOperands());
  }
  return true;
}

static SmallVector<Chain> findChains(Block &block) {
  SmallVector<Chain> chains;
  /// The chains that have room for another weigh, by the scores that they need.
  DenseMap<Operation *, SmallVector<size_t>> readers;
  const auto tryJoin = [&](size_t number, Operation *weigh) {
    Chain &chain = chains[number];
    if (chain.weighs.size() != 1)
      return false;
    const Chain both = Chain::of({chain.weighs.front(), weigh});
    if (!both.fitsKernel() || !isReadyAt(weigh, chain.weighs.front()))
      return false;
    chain = both;
    return true;
  };
  for (Operation &op : block) {
    if (!isChain(&op) || isa<FusionOp>(op))
      continue;
    const Chain own = Chain::of(&op);
    if (llvm::any_of(own.scores, [&](ScoresOp scores) {
          return llvm::any_of(readers[scores], [&](size_t number) {
            return tryJoin(number, &op);
          });
        }))
      continue;
    for (const ScoresOp scores : own.scores)
      readers[scores].push_back(chains.size());
    chains.push_back(own);
  }
  return chains;
}

/// Has the chain of dK and dV sum dQ too, which spares two of seven GEMMs.
static void joinCrosswise(SmallVector<Chain> &chains) {
  DenseMap<Value, Chain *> byWeights;
  for (Chain &chain : chains)
    if (chain.weighs.size() == 1 && !chain.isTransposed())
      byWeights[chain.getWeights()] = &chain;
  for (Chain &chain : chains) {
    for (size_t i = 0; chain.weighs.size() == 2 && i < 2; ++i) {
      Chain *other = byWeights.lookup(chain.weighs[i]->getOperand(0));
      if (!other || other->weighs.empty())
        continue;
      const Chain all =
          Chain::of({chain.weighs[0], chain.weighs[1], other->weighs[0]});
      Operation *earliest =
          *llvm::min_element(all.weighs, [](Operation *a, Operation *b) {
            return a->isBeforeInBlock(b);
          });
      if (!all.fitsKernel() || !llvm::all_of(all.weighs, [&](Operation *each) {
            return isReadyAt(each, earliest);
          }))
        continue;
      chain = all;
      other->weighs.clear();
    }
  }
  llvm::erase_if(chains,
                 [](const Chain &chain) { return chain.weighs.empty(); });
}

/// The ops that vary along both the rows and the columns of the chain's
/// weights. Were one left outside, a later pass might store it.
static llvm::SetVector<Operation *> findMembers(const Chain &chain) {
  const SmallVector<Size> sizes = getSizes(chain.getWeights());
  llvm::SetVector<Operation *> members(llvm::from_range, chain.weighs);
  members.insert_range(chain.scores);
  const auto visit = [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (op && isElemental(op) && (broadcasts(op) || isa<ReshapeOp>(op)) &&
        getRank(value) >= 2 &&
        ArrayRef(getSizes(value)).take_back(2) == ArrayRef(sizes).take_back(2))
      members.insert(op);
  };
  for (Operation *weigh : chain.weighs)
    for (OpOperand *use : getWeightOperands(weigh))
      visit(use->get());
  for (size_t i = chain.weighs.size() + chain.scores.size(); i < members.size();
       ++i)
    llvm::for_each(members[i]->getOperands(), visit);
  return members;
}

/// So that no later pass takes the views for values to store.
static Value copyViews(OpBuilder &builder, Value value, Value base) {
  if (value == base)
    return value;
  const Value source =
      copyViews(builder, value.getDefiningOp()->getOperand(0), base);
  Operation *copy = builder.clone(*value.getDefiningOp());
  copy->setOperand(0, source);
  return copy->getResult(0);
}

static void makeFusion(const Chain &chain) {
  OpBuilder builder(chain.weighs.front());
  FusionOp fusion = createFusion(builder, chain.weighs.front()->getLoc());
  builder.setInsertionPointToEnd(fusion.getBody());
  SmallVector<Operation *> members = findMembers(chain).takeVector();
  llvm::sort(members,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  const SmallVector<OpOperand *> matrices = chain.getMatrices();
  IRMapping inside;
  for (Operation *op : members) {
    const auto operands =
        llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &use) {
          return llvm::is_contained(matrices, &use)
                     ? copyViews(builder, use.get(),
                                 MatrixView::of(use.get()).base)
                     : inside.lookupOrDefault(use.get());
        });
    builder.clone(*op, inside)->setOperands(operands);
  }
  SmallVector<std::pair<Value, TransposeOp>> replaced;
  SmallVector<Value> yielded;
  for (Operation *weigh : chain.weighs) {
    for (const OpResult result : weigh->getResults()) {
      TransposeOp transpose =
          result.getResultNumber() == 0 ? findStoredTranspose(result) : nullptr;
      replaced.emplace_back(result, transpose);
      Value &own = yielded.emplace_back(inside.lookup(result));
      if (!transpose)
        continue;
      GraphBuilder g(builder, transpose);
      own = g.create<TransposeOp>(transpose.getType(),
                                  g.reshape(own, getSizes(transpose.getX())),
                                  transpose.getPermutation());
    }
  }
  std::exchange(fusion, finishFusion(fusion, yielded)).erase();
  builder.setInsertionPointAfter(fusion);
  for (auto [old, stored] : llvm::zip_equal(replaced, fusion.getResults())) {
    auto [value, transpose] = old;
    GraphBuilder g(builder, value.getDefiningOp());
    if (transpose)
      transpose.replaceAllUsesWith(stored);
    value.replaceAllUsesWith(
        transpose ? undoTranspose(g, transpose, stored, value) : stored);
  }
}

static LogicalResult groupChains(Block &block, const FusionOptions &options) {
  SmallVector<Chain> chains = findChains(block);
  if (options.target.chainsCrosswise)
    joinCrosswise(chains);
  if (chains.empty() && block.getOps<ScoresOp>().empty())
    return success();
  const auto refuse = [](Operation *op) {
    return emitError(op->getLoc(), "gf-group-chains needs chains that a kernel "
                                   "can do; run --gf-legalize first");
  };
  for (const Chain &chain : chains) {
    if (!chain.fitsKernel())
      return refuse(chain.weighs.front());
    makeFusion(chain);
  }
  reorder(block, llvm::to_vector(
                     llvm::make_pointer_range(block.without_terminator())));
  for (const ScoresOp scores : block.getOps<ScoresOp>())
    return refuse(scores);
  return success();
}

namespace {

struct GroupChainsPass : impl::GroupChainsPassBase<GroupChainsPass> {
  void runOnOperation() override {
    if (failed(forEachGraph(getOperation(), Form::Legal, getArgument(),
                            groupChains)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::gf
