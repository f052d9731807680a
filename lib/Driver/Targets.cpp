#include "lib/Driver/Targets.h"

#include "lib/Target/CPU/CpuTarget.h"
#include "lib/Target/CPU/EmitKernel.h"
#include "lib/Target/CUDA/CudaTarget.h"
#include "lib/Target/CUDA/EmitKernel.h"
#include "runtime/core/Errors.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;

namespace gradfuse {
namespace {

constexpr std::string_view kCpu = "cpu";
/// In the order of `Matmul`.
constexpr std::array<std::string_view, 3> kMatmulNames{"auto", "tensor-core",
                                                       "scalar"};

/// GEMMs with the same key are best served by the same tile.
std::string getKey(const cuda::GemmProblem &problem) {
  std::string key = concatText(
      toString(problem.type), " ragged=", static_cast<int>(problem.ragged),
      " groups=", problem.groups, " m=", problem.typicalM, " n=", problem.n,
      "x", problem.parts, " k=", problem.typicalK,
      " epilogue=", problem.epilogueBytes, problem.reducesRows ? "r" : "");
  for (const cuda::GemmTerm &term : problem.terms)
    for (const cuda::MatrixOperand &operand : {term.a, term.b.front()})
      key += concatText(operand.kContiguous ? " k" : " t",
                        operand.gathered ? "g" : "");
  return key;
}

/// `options` have been checked.
cuda::GemmOptions toGemmOptions(const CompileOptions &options,
                                const PickTile &pickTile) {
  cuda::GemmOptions gemms{
      .target = options.target,
      .tf32 = options.tf32,
      .forcedTile = options.tile,
      .mechanisms = *cuda::switchOff(options.without, options.target)};
  if (options.matmul == Matmul::TensorCore)
    gemms.mode = cuda::MatmulMode::TensorCore;
  if (options.matmul == Matmul::Scalar)
    gemms.mode = cuda::MatmulMode::Scalar;
  if (pickTile)
    gemms.pick = [=](const auto &problem, auto ranked) {
      std::vector<std::string> tiles;
      for (const cuda::TileChoice &choice : ranked)
        tiles.push_back(choice.name);
      return pickTile(getKey(problem), tiles);
    };
  return gemms;
}

Result<CompileOptions> readOptions(gf::OptionsAttr attribute) {
  CompileOptions options{.tf32 = attribute.getTf32()};
  if (const StringAttr target = attribute.getTarget())
    options.target = target.str();
  if (const StringAttr tile = attribute.getTile())
    options.tile = tile.str();
  if (const StringAttr matmul = attribute.getMatmul()) {
    const auto *found =
        llvm::find(kMatmulNames, std::string_view(matmul.strref()));
    if (found == kMatmulNames.end())
      return invalidArgument(
          "matmul: expected auto, tensor-core or scalar, found '", matmul.str(),
          "'");
    options.matmul = static_cast<Matmul>(found - kMatmulNames.begin());
  }
  if (const ArrayAttr without = attribute.getWithout())
    for (const Attribute name : without)
      options.without.push_back(
          isa<StringAttr>(name) ? cast<StringAttr>(name).str() : "");
  GRADFUSE_TRY(checkTarget(options));
  return options;
}

class Resolver : public gf::TargetResolver {
public:
  Resolver(Dialect *dialect, PickTile pickTile)
      : TargetResolver(dialect), pickTile(std::move(pickTile)) {}

  std::unique_ptr<gf::TargetInfo> resolve(gf::OptionsAttr attribute,
                                          Location loc) const override {
    const Result<CompileOptions> options = readOptions(attribute);
    if (!options) {
      emitError(loc, options.error().message);
      return nullptr;
    }
    if (options->target == kCpu)
      return gf::native::createTargetInfo(options->matmul ==
                                          Matmul::TensorCore);
    return gf::createCudaTargetInfo(toGemmOptions(*options, pickTile));
  }

private:
  PickTile pickTile;
};

/// Unlike a function, an extension can hold the hook.
class TargetsExtension
    : public DialectExtension<TargetsExtension, gf::GfkDialect> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TargetsExtension)

  explicit TargetsExtension(PickTile pickTile)
      : pickTile(std::move(pickTile)) {}

  void apply(MLIRContext *, gf::GfkDialect *dialect) const override {
    dialect->addInterface<Resolver>(pickTile);
  }

private:
  PickTile pickTile;
};

} // namespace

void registerTargets(DialectRegistry &registry, PickTile pickTile) {
  registry.addExtension(
      TypeID::get<TargetsExtension>(),
      std::make_unique<TargetsExtension>(std::move(pickTile)));
}

Result<void> checkTarget(const CompileOptions &options) {
  if (!llvm::Regex("^(cpu|sm_([89][0-9]|1[0-9][0-9])[af]?)$")
           .match(options.target))
    return invalidArgument("target: expected cpu, or sm_80 or a later GPU "
                           "architecture, such as sm_90a, found '",
                           options.target, "'");
  GRADFUSE_TRY(cuda::switchOff(options.without, options.target));
  if (options.target == kCpu) {
    if (!options.tile.empty())
      return invalidArgument("tile: only a GPU target has a choice of tiles");
    return {};
  }
  std::vector<std::string> tiles = cuda::listTiles(options.target);
  if (!options.tile.empty() && !llvm::is_contained(tiles, options.tile))
    return invalidArgument("tile: expected one of ", llvm::join(tiles, ", "),
                           " on ", options.target, ", found '", options.tile,
                           "'");
  return {};
}

std::string_view toString(Matmul matmul) {
  return kMatmulNames[static_cast<size_t>(matmul)];
}

gf::KernelEmitter getKernelEmitter(const CompileOptions &options) {
  if (options.target == kCpu)
    return gf::native::emitKernel;
  return [mechanisms = *cuda::switchOff(options.without, options.target)](
             gf::KernelOp kernel, const gf::KernelContext &context,
             plan::PlanData &data) {
    return gf::emitKernel(kernel, {context, mechanisms}, data);
  };
}

} // namespace gradfuse
