#include "runtime/core/Validate.h"

#include "runtime/core/Errors.h"
#include "runtime/core/PlanWalk.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/Strides.h"

#include <algorithm>
#include <set>
#include <string_view>
#include <utility>

namespace gradfuse::plan {
namespace {

/// The most that every GPU with clusters allows.
constexpr int kMaxClusterBlocks = 8;
constexpr int64_t kMaxConstantTerm = int64_t{1} << 61;

Result<void> require(bool condition, std::string_view fault) {
  if (!condition)
    return Error{ErrorCode::InvalidFile, std::string(fault)};
  return {};
}

Result<void> within(std::string_view kind, const auto &name,
                    Result<void> result) {
  if (!result)
    return about(concatText(kind, " ", name), result.error());
  return result;
}

bool isIndex(int64_t index, const auto &list) {
  return index >= 0 && std::cmp_less(index, list.size());
}

bool isIdentifier(std::string_view name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"
                                "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789") ==
             std::string_view::npos;
}

class Validator {
public:
  explicit Validator(const PlanData &plan)
      : plan(plan), inScope(plan.symbols.size()),
        overwritten(plan.tensors.size()), touched(plan.tensors.size()) {}

  Result<void> run() {
    GRADFUSE_TRY(require(
        std::max({plan.tensors.size(), plan.buffers.size(), plan.kernels.size(),
                  plan.symbols.size()}) <= kMaxPlanItems,
        "more than 65536 tensors, buffers, kernels or symbols"));
    GRADFUSE_TRY(
        require(plan.headers.size() <= kMaxHeaders, "more than 256 headers"));
    GRADFUSE_TRY(checkSignature());
    for (size_t i = 0; i < plan.buffers.size(); ++i)
      GRADFUSE_TRY(within("buffer", i, check(plan.buffers[i])));
    for (size_t i = 0; i < plan.kernels.size(); ++i)
      GRADFUSE_TRY(within("kernel", i, check(plan.kernels[i])));
    GRADFUSE_TRY(within("phase", "forward", check(plan.forward)));
    inBackward = true;
    GRADFUSE_TRY(within("phase", "backward", check(plan.backward)));
    for (size_t i = 0; i < plan.tensors.size(); ++i)
      GRADFUSE_TRY(within("tensor", plan.tensors[i].name,
                          require(touched[i] || !mustBeWritten(plan.tensors[i]),
                                  "no launch writes it")));
    return {};
  }

private:
  static bool mustBeWritten(const TensorSpec &spec) {
    const bool isEmpty = std::ranges::any_of(
        spec.shape, [](const Dim &dim) { return dim.asConstant() == 0; });
    return (spec.role == Role::Result || spec.role == Role::Gradient) &&
           spec.overwrites < 0 && !spec.accumulates && !isEmpty;
  }

  Result<void> checkSignature() {
    for (const TensorSpec &spec : plan.tensors)
      for (const Dim &dim : spec.shape)
        if (const auto linear = dim.asLinear();
            linear && spec.role == Role::Input &&
            isIndex(linear->symbol, inScope))
          inScope[linear->symbol] = true;
    GRADFUSE_TRY(require(plan.hints.size() <= plan.symbols.size() &&
                             std::ranges::all_of(plan.hints,
                                                 [](int64_t hint) {
                                                   return hint >= 0 &&
                                                          hint <=
                                                              kMaxDynamicSize;
                                                 }),
                         "a size hint has no symbol or is out of range"));
    std::set<std::pair<Role, std::string_view>> names;
    for (const TensorSpec &spec : plan.tensors) {
      GRADFUSE_TRY(within("tensor", spec.name, check(spec)));
      GRADFUSE_TRY(within("tensor", spec.name,
                          require(names.emplace(spec.role, spec.name).second,
                                  "its name is taken")));
    }
    for (const Surplus &surplus : plan.surpluses)
      GRADFUSE_TRY(check(surplus.size));
    for (const Dim &dim : plan.innerDims) {
      GRADFUSE_TRY(check(dim));
      GRADFUSE_TRY(require(dim.asConstant().value_or(0) <= kMaxDynamicSize,
                           "an inner dimension is 2^31 or more"));
    }
    return {};
  }

  /// These bounds keep `Dim::Linear::at` from overflowing.
  Result<void> check(const Dim &dim) const {
    int constants = 0;
    for (const auto &[factor, symbols] : dim.terms) {
      constants += symbols.empty();
      const int64_t limit =
          symbols.empty() ? kMaxConstantTerm : kMaxDynamicSize;
      GRADFUSE_TRY(require(factor >= -limit && factor <= limit &&
                               (factor != 0 || symbols.empty()),
                           "a dimension's factor is out of range"));
      for (const int symbol : symbols)
        GRADFUSE_TRY(require(isIndex(symbol, inScope) && inScope[symbol],
                             "a dimension has a symbol that no input binds"));
    }
    GRADFUSE_TRY(require(constants <= 1, "a dimension has two constant terms"));
    return require(dim.asConstant().value_or(0) >= 0,
                   "a dimension is negative");
  }

  Result<void> check(const TensorSpec &spec) {
    GRADFUSE_TRY(require(spec.role <= Role::Gradient, "unknown role"));
    std::vector<int64_t> staticSizes;
    for (const Dim &dim : spec.shape) {
      GRADFUSE_TRY(check(dim));
      staticSizes.push_back(dim.asConstant().value_or(1));
    }
    GRADFUSE_TRY(require(std::max(spec.pinnedBy.size(), spec.tiedBy.size()) <=
                             spec.shape.size(),
                         "it names an op for an axis that it lacks"));
    const auto layout =
        runtime::checkLayout({.type = spec.type, .shape = staticSizes});
    if (!layout)
      return require(false, layout.error().message);
    GRADFUSE_TRY(require(!spec.accumulates || spec.role == Role::Gradient,
                         "only a gradient can accumulate"));
    GRADFUSE_TRY(require(!spec.defaultsToOne ||
                             (spec.role == Role::Cotangent &&
                              spec.shape.empty() && isFloat(spec.type)),
                         "only a float scalar cotangent can default to 1"));
    if (spec.overwrites == -1)
      return {};
    GRADFUSE_TRY(require(spec.role == Role::Result &&
                             isIndex(spec.overwrites, plan.tensors) &&
                             !overwritten[spec.overwrites],
                         "it cannot overwrite that tensor"));
    overwritten[spec.overwrites] = true;
    const TensorSpec &input = plan.tensors[spec.overwrites];
    return require(input.role == Role::Input && input.type == spec.type &&
                       input.shape == spec.shape,
                   "what it overwrites is not an input of its type");
  }

  Result<void> check(const SizeExpr &size) const {
    for (const auto &[op, value] : size.tokens())
      if (op == SizeExpr::Op::Symbol)
        GRADFUSE_TRY(require(isIndex(value, inScope) && inScope[value],
                             "a size uses a symbol that has no value there"));
    return {};
  }

  Result<void> check(const Buffer &buffer) const {
    GRADFUSE_TRY(
        require(buffer.storage <= Storage::Constant, "unknown storage"));
    GRADFUSE_TRY(check(buffer.bytes));
    const int64_t bytes = buffer.bytes.asConstant().value_or(0);
    GRADFUSE_TRY(require(bytes >= 0 && bytes <= runtime::kMaxBytes,
                         "its size is out of range"));
    if (buffer.storage == Storage::Constant)
      return require(buffer.bytes == std::ssize(buffer.contents),
                     "its size is not that of its contents");
    return require(buffer.storage != Storage::Caller ||
                       isIndex(buffer.tensor, plan.tensors),
                   "no such tensor");
  }

  Result<void> check(const Kernel &kernel) const {
    GRADFUSE_TRY(
        require(isIdentifier(kernel.name), "its name is not an identifier"));
    return require(kernel.leanSource.empty() || plan.target != "cpu",
                   "only a kernel for a GPU can have a lean variant");
  }

  Result<void> check(const Phase &phase) {
    inWorkspace.assign(plan.buffers.size(), false);
    for (const int buffer : phase.workspace) {
      GRADFUSE_TRY(
          require(isIndex(buffer, plan.buffers) && !inWorkspace[buffer] &&
                      plan.buffers[buffer].storage == Storage::Workspace,
                  "its workspace lists a wrong buffer"));
      inWorkspace[buffer] = true;
    }
    for (size_t i = 0; i < phase.commands.size(); ++i)
      GRADFUSE_TRY(within("command", i, checkAlternative(phase.commands[i])));
    return {};
  }

  template <typename Variant>
  Result<void> checkAlternative(const Variant &variant) {
    return std::visit([this](const auto &each) { return this->check(each); },
                      variant);
  }

  Result<void> check(const Repeat &repeat) {
    GRADFUSE_TRY(check(repeat.rows));
    GRADFUSE_TRY(require(repeat.chunkRows >= 1, "its chunks have no rows"));
    for (const int symbol : {repeat.beginSymbol, repeat.countSymbol}) {
      GRADFUSE_TRY(require(isIndex(symbol, inScope) && !inScope[symbol],
                           "it does not have two symbols of its own"));
      inScope[symbol] = true;
    }
    for (const Launch &launch : repeat.body)
      GRADFUSE_TRY(check(launch));
    inScope[repeat.beginSymbol] = inScope[repeat.countSymbol] = false;
    return {};
  }

  Result<void> check(const Launch &launch) {
    GRADFUSE_TRY(
        require(isIndex(launch.kernel, plan.kernels), "no such kernel"));
    GRADFUSE_TRY(require(launch.threads >= 1 && launch.threads <= 1024,
                         "its thread count is not in 1 to 1024"));
    GRADFUSE_TRY(
        require(launch.sharedBytes >= 0 && launch.persistentBlocksPerSm >= 0,
                "its shared memory or block limit is negative"));
    GRADFUSE_TRY(checkAttributes(launch));
    GRADFUSE_TRY(require(launch.arguments.size() <= kMaxArguments,
                         "it has more than 512 arguments"));
    for (const SizeExpr *size :
         {&launch.blocks, &launch.info.bytesRead, &launch.info.bytesWritten,
          &launch.info.matmulFlops})
      GRADFUSE_TRY(check(*size));
    for (const Argument &argument : launch.arguments)
      GRADFUSE_TRY(checkAlternative(argument));
    for (const int buffer : buffersOf(launch))
      GRADFUSE_TRY(within("buffer", buffer, checkUse(buffer)));
    for (const int buffer : launch.writes)
      GRADFUSE_TRY(within("buffer", buffer,
                          require(isWritable(plan.buffers[buffer]),
                                  "this phase may not write it")));
    for (const int tensor : launch.feeds)
      GRADFUSE_TRY(require(isIndex(tensor, plan.tensors) &&
                               plan.tensors[tensor].role == Role::Gradient,
                           "it feeds what is not a gradient"));
    return {};
  }

  Result<void> checkAttributes(const Launch &launch) const {
    GRADFUSE_TRY(require(launch.clusterBlocks >= 1 &&
                             launch.clusterBlocks <= kMaxClusterBlocks,
                         "its cluster does not have 1 to 8 blocks"));
    GRADFUSE_TRY(require(
        launch.blocks.asConstant().value_or(0) % launch.clusterBlocks == 0,
        "its blocks are not whole clusters"));
    const bool isBeforeHopper =
        plan.target == "cpu" || plan.target.starts_with("sm_8");
    return require(!isBeforeHopper ||
                       (launch.clusterBlocks == 1 && !launch.dependent),
                   "clusters and dependent launches need sm_90 or later");
  }

  Result<void> checkUse(int index) {
    GRADFUSE_TRY(require(isIndex(index, plan.buffers), "there is none"));
    const Buffer &buffer = plan.buffers[index];
    if (buffer.storage != Storage::Caller)
      return require(buffer.storage != Storage::Workspace || inWorkspace[index],
                     "it is not in this phase's workspace");
    touched[buffer.tensor] = true;
    const Role role = plan.tensors[buffer.tensor].role;
    return require(inBackward
                       ? role != Role::Result && !overwritten[buffer.tensor]
                       : role == Role::Input || role == Role::Result,
                   "this phase does not have its tensor");
  }

  bool isWritable(const Buffer &buffer) const {
    if (buffer.storage != Storage::Caller)
      return buffer.storage == Storage::Workspace ||
             (buffer.storage == Storage::Saved && !inBackward);
    const Role role = plan.tensors[buffer.tensor].role;
    return role == Role::Result || role == Role::Gradient ||
           overwritten[buffer.tensor];
  }

  static Result<void> check(const StatusArgument &) { return {}; }
  Result<void> check(const View &view) const { return check(view.byteOffset); }

  Result<void> check(const TensorMap &map) const {
    const size_t rank = map.dims.size();
    GRADFUSE_TRY(require(rank >= 1 && rank <= kMaxTensorMapRank &&
                             map.byteStrides.size() == rank - 1 &&
                             map.box.size() == rank,
                         "a tensor map's ranks are wrong"));
    const int swizzle = map.swizzleBytes;
    GRADFUSE_TRY(
        require(isKnown(map.type) &&
                    (swizzle == 0 || swizzle == 32 || swizzle == 64 ||
                     swizzle == 128) &&
                    std::ranges::all_of(
                        map.box, [](int n) { return n >= 1 && n <= 256; }),
                "a tensor map's type, swizzle or box is out of range"));
    const int64_t rowBytes = int64_t{map.box[0]} * byteWidth(map.type);
    GRADFUSE_TRY(require(rowBytes % 16 == 0,
                         "a row of a tensor map's box is not a multiple of 16 "
                         "bytes"));
    GRADFUSE_TRY(require(swizzle == 0 || rowBytes <= swizzle,
                         "a row of a tensor map's box is wider than its "
                         "swizzle"));
    for (const auto *sizes : {&map.dims, &map.byteStrides})
      for (const SizeExpr &size : *sizes)
        GRADFUSE_TRY(check(size));
    return check(map.base);
  }

  const PlanData &plan;
  bool inBackward = false;
  std::vector<bool> inScope;              ///< By symbol.
  std::vector<bool> overwritten, touched; ///< By tensor.
  std::vector<bool> inWorkspace;          ///< By buffer.
};

} // namespace

Result<void> validate(const PlanData &plan) { return Validator(plan).run(); }

} // namespace gradfuse::plan
