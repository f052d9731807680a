#include "tools/cli/RandomInputs.h"

#include "dialect/Graph/Signature.h"
#include "dialect/Ops.h"
#include "passes/Pipelines.h"
#include "runtime/core/Access.h"
#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/files/PlanFile.h"
#include "tools/cli/Reference.h"
#include "tools/cli/TrainingStep.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>
#include <random>

using namespace mlir;

namespace gradfuse::cli {
namespace {

/// What an argument's users ask of its values.
struct Demands {
  /// An index is below this.
  std::optional<gf::Size> limit;
  /// It holds offsets, which rise from 0 to the limit.
  bool isOffsets = false;
  bool isMask = false;
  bool isProbability = false;
  /// Any bits will do.
  bool isPacked = false;
  /// For a weight, how many terms a sum has. It is scaled to keep sums near 1.
  int64_t fanIn = 1;

  void limitTo(const gf::Size &size) {
    if (!limit || size.getHint() < limit->getHint())
      limit = size;
  }
};

void gatherDemands(Value value, Demands &demands) {
  for (OpOperand &use : value.getUses()) {
    auto sizeOf = [&](unsigned operand, int64_t axis) {
      return gf::getSize(use.getOwner()->getOperand(operand), axis);
    };
    unsigned position = use.getOperandNumber();
    llvm::TypeSwitch<Operation *>(use.getOwner())
        .Case<gf::ReshapeOp, gf::TransposeOp, gf::SliceOp, gf::ConcatOp>(
            [&](Operation *op) { gatherDemands(op->getResult(0), demands); })
        .Case<gf::LinearOp, gf::GroupedGemmOp, gf::GroupedLinearOp>([&](auto) {
          if (position == 1)
            demands.fanIn = sizeOf(1, -1).getHint();
          if (!gf::isFloat(value)) {
            demands.isOffsets = true;
            demands.limitTo(sizeOf(0, 0));
          }
        })
        .Case([&](gf::MoePlanOp op) { demands.limitTo(op.getNumExperts()); })
        .Case([&](gf::CheckedMatmulOp op) {
          if (position == 1)
            demands.fanIn = sizeOf(1, op.getTransposeRhs() ? -1 : -2).getHint();
        })
        .Case([&](gf::DropoutOp) {
          if (position == 1)
            demands.limitTo(INT32_MAX);
        })
        .Case([&](gf::CompareOp) { demands.isMask |= !gf::isFloat(value); })
        .Case([&](gf::UnpackOp) { demands.isPacked = true; })
        .Case<gf::EmbeddingOp, gf::LookupOp, gf::IndexAddOp>([&](auto) {
          if (position == 1)
            demands.limitTo(sizeOf(0, 0));
        })
        .Case<gf::MoeRouteWeightsOp, gf::TakeAlongOp, gf::CrossEntropyOp,
              gf::MaskedCrossEntropyOp>([&](auto) {
          if (position == 1)
            demands.limitTo(sizeOf(0, -1));
          // The mask and the count of a masked cross-entropy.
          demands.isMask |= position == 2;
          if (position == 3)
            demands.limitTo(100);
        })
        .Case([&](gf::BceWithLogitsOp) { demands.isProbability |= position; })
        .Case<gf::BceOp, gf::LogOp, gf::SqrtOp, gf::RsqrtOp>(
            [&](auto) { demands.isProbability = true; });
  }
}

class Generator {
public:
  explicit Generator(uint64_t seed) : random(seed) {}

  double drawFloat(const Demands &demands) {
    if (demands.isMask)
      return drawBelow(2) ? 1 : 0;
    if (demands.isProbability)
      return std::uniform_real_distribution(0.05, 0.95)(random);
    return normal(random) / std::sqrt(std::max<int64_t>(demands.fanIn, 1));
  }

  int64_t drawBelow(int64_t limit) {
    return static_cast<int64_t>(random() % std::max<int64_t>(limit, 1));
  }

  /// A byte that is cast is finite and below 2, or an exponent just below its
  /// bias.
  int64_t drawBits(DType type, const Demands &demands) {
    if (type == DType::I32)
      return static_cast<int32_t>(random());
    if (demands.isPacked || type == DType::I8)
      return drawBelow(256);
    return type == DType::U8 ? 120 + drawBelow(6) : drawBelow(256) & 0xbf;
  }

  void fillOffsets(MutableArrayRef<gf::Scalar> offsets, int64_t rows) {
    for (gf::Scalar &offset : offsets)
      offset.integer = drawBelow(rows + 1);
    offsets.back().integer = rows;
    offsets.front().integer = 0;
    std::ranges::sort(offsets, {}, &gf::Scalar::integer);
  }

private:
  std::mt19937_64 random;
  std::normal_distribution<double> normal;
};

/// By the argument's name. A stored plan has no ops to ask.
Result<llvm::StringMap<Demands>>
findDemands(const Source &source, const std::string &name,
            std::unique_ptr<ParsedModule> &program) {
  llvm::StringMap<Demands> demandsOf;
  if (plan::looksLikePlan(source.contents))
    return demandsOf;
  auto parsed = ParsedModule::parse(source.contents, source.name);
  GRADFUSE_TRY(parsed);
  program = *std::move(parsed);
  if (failed(gf::prepare(program->module(), name)))
    return program->error();
  FailureOr<gf::Entry> entry = gf::findEntry(program->module(), name);
  if (failed(entry))
    return program->error();
  for (BlockArgument argument : entry->forward.getArguments())
    gatherDemands(argument, demandsOf[gf::getArgumentName(
                                entry->forward, argument.getArgNumber())]);
  return demandsOf;
}

} // namespace

Result<NamedTensors> completeAtRandom(NamedTensors given, const Plan &plan,
                                      const Source &source,
                                      const RandomOptions &options) {
  std::unique_ptr<ParsedModule> program; // The demands' sizes live in it.
  auto demandsOf = findDemands(source, options.entry, program);
  GRADFUSE_TRY(demandsOf);

  const plan::PlanData &data = plan::dataOf(plan);
  plan::ShapeBinder binder(data);
  const auto assumed = assignSymbols(data, options.tokens);
  GRADFUSE_TRY(assumed);
  GRADFUSE_TRY(binder.bindOrAssume(findRead(plan, given), *assumed));
  auto valueOf = [&](const gf::Size &size) {
    return size.evaluate<int64_t>([&](gf::Symbol symbol) {
      return binder.symbols()[llvm::find(data.symbols, symbol.name.strref()) -
                              data.symbols.begin()];
    });
  };

  Generator generator(options.seed);
  for (auto [index, info] : llvm::enumerate(plan.signature())) {
    if (!isRead(info) || (info.defaultsToOne && options.keepsDefaults) ||
        std::ranges::count(given, info.name, &NamedTensor::name))
      continue;
    const Demands &demands = (*demandsOf)[info.name];
    const bool isIndex =
        gradfuse::info(info.type).kind == DTypeKind::SignedInteger;
    if (isIndex && !demands.limit && !demands.isMask && !demands.isPacked)
      return invalidArgument("cannot tell which integers are valid for '",
                             info.name, "'; pass it with --inputs");

    Dims shape = binder.shapeOf(index);
    gf::HostTensor values{info.type, {shape.begin(), shape.end()}};
    values.elements.resize(Tensor{.shape = shape}.elementCount());
    int64_t limit = demands.limit ? valueOf(*demands.limit) : 2;
    if (demands.isOffsets)
      generator.fillOffsets(values.elements, limit);
    else if (demands.isPacked ||
             gradfuse::info(info.type).kind == DTypeKind::Storage)
      for (gf::Scalar &element : values.elements)
        element.integer = generator.drawBits(info.type, demands);
    else if (!isFloat(info.type))
      for (gf::Scalar &element : values.elements)
        element.integer = generator.drawBelow(limit);
    else
      for (gf::Scalar &element : values.elements)
        element.real = generator.drawFloat(demands);
    auto packed = pack({{info.name, std::move(values)}});
    GRADFUSE_TRY(packed);
    given.push_back(packed->front());
  }
  return given;
}

} // namespace gradfuse::cli
