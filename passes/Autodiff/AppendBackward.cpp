// Reverse mode. The backward ops are appended to the function itself, where the
// rules can read any forward value.
#include "dialect/Graph/Signature.h"
#include "dialect/Interfaces/Gradients.h"
#include "passes/Passes.h"
#include "passes/Support/Forms.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::gf {

#define GEN_PASS_DEF_APPENDBACKWARDPASS
#include "passes/Passes.h.inc"

namespace {

/// What to differentiate, as ascending positions in the signature.
struct Request {
  SmallVector<unsigned> wrt;
  SmallVector<unsigned> of;
  SmallVector<unsigned> accumulate;
};

/// A function's arguments, or its results.
struct Tensors {
  StringRef kind;
  ValueRange values;
  SmallVector<std::string> names;
};

} // namespace

static Operation *getReturn(func::FuncOp func) {
  return func.front().getTerminator();
}

static Tensors getArguments(func::FuncOp func) {
  Tensors tensors{"argument", func.getArguments(), {}};
  for (unsigned index : llvm::seq(func.getNumArguments()))
    tensors.names.push_back(getArgumentName(func, index));
  return tensors;
}

static Tensors getResults(func::FuncOp func) {
  Tensors tensors{"result", getReturn(func)->getOperands(), {}};
  for (unsigned index : llvm::seq(func.getNumResults()))
    tensors.names.push_back(getResultName(func, index));
  return tensors;
}

/// Sets `positions` to those of the float tensors that `option` names, or if it
/// names none, of those that `isDefault` accepts.
static LogicalResult choose(Location loc, const Tensors &tensors,
                            StringRef option, ArrayRef<std::string> names,
                            function_ref<bool(unsigned)> isDefault,
                            SmallVectorImpl<unsigned> &positions) {
  for (const std::string &name : names) {
    const auto *found = llvm::find(tensors.names, name);
    if (found == tensors.names.end())
      return emitError(loc)
             << "'" << option << "' names '" << name << "', which is no "
             << tensors.kind
             << "; expected one of: " << llvm::join(tensors.names, ", ");
    Value value = tensors.values[found - tensors.names.begin()];
    if (!isFloat(value))
      return emitError(loc)
             << "'" << option << "' names '" << name
             << "', which has no gradient; expected floats, found "
             << getElementType(value);
  }
  for (auto [index, name] : llvm::enumerate(tensors.names))
    if (names.empty() ? isDefault(index) : llvm::is_contained(names, name))
      positions.push_back(index);
  return success();
}

static FailureOr<Request> makeRequest(func::FuncOp func,
                                      ArrayRef<std::string> wrt,
                                      ArrayRef<std::string> of,
                                      ArrayRef<std::string> accumulate) {
  Location loc = func.getLoc();
  Tensors arguments = getArguments(func);
  Tensors results = getResults(func);
  auto isMarked = [&](unsigned i) { return !!func.getArgAttr(i, kGradAttr); };
  auto isFloatResult = [&](unsigned i) { return isFloat(results.values[i]); };
  auto never = [](unsigned) { return false; };
  Request request;
  if (failed(choose(loc, arguments, "wrt", wrt, isMarked, request.wrt)) ||
      failed(choose(loc, results, "of", of, isFloatResult, request.of)) ||
      failed(choose(loc, arguments, "accumulate", accumulate, never,
                    request.accumulate)))
    return failure();
  if (request.wrt.empty())
    return emitError(loc, "no argument of @")
           << func.getSymName()
           << " asks for a gradient; mark one with gf.grad, or name it in "
              "'wrt'";
  if (request.of.empty())
    return emitError(loc, "@")
           << func.getSymName() << " has no float result to differentiate";
  for (unsigned index : request.accumulate)
    if (!llvm::is_contained(request.wrt, index))
      return emitError(loc, "'accumulate' names '")
             << arguments.names[index] << "', which gets no gradient";
  // Results and gradients share a file, as do arguments and cotangents.
  for (unsigned index : request.wrt) {
    std::string name = getGradientName(arguments.names[index]);
    if (llvm::is_contained(results.names, name))
      return emitError(loc, "a result and a gradient are both named '")
             << name << "'";
  }
  return request;
}

/// Whether `op` reads its floats through indices.
static bool isGather(Operation &op) {
  return op.hasTrait<MovesElements>() &&
         !llvm::all_of(op.getOperands(), [](Value v) { return isFloat(v); });
}

/// Finds the values that depend on `request.wrt`, and their gradients' types.
static void activate(func::FuncOp func, const Request &request,
                     Gradients &grads) {
  Type f32 = Float32Type::get(func.getContext());
  // The arguments that ask for an f32 gradient, and their views and casts.
  DenseSet<Value> weights;
  // Those of them that lie behind a cast, as a master weight's 16-bit copy
  // does.
  DenseSet<Value> copies;
  for (unsigned index : request.wrt) {
    Value argument = func.getArgument(index);
    auto declared = func.getArgAttrOfType<TypeAttr>(index, kGradAttr);
    Type type = declared ? declared.getValue() : getElementType(argument);
    grads.activate(argument,
                   llvm::is_contained(request.accumulate, index) ? f32 : type);
    if (declared && type == f32)
      weights.insert(argument);
  }
  for (Operation &op : func.front()) {
    if (llvm::none_of(op.getOperands(),
                      [&](Value v) { return grads.wants(v); }))
      continue;
    const auto reads = [&](const DenseSet<Value> &values) {
      return llvm::any_of(op.getOperands(),
                          [&](Value v) { return values.contains(v); });
    };
    bool keepsF32 = op.hasTrait<MovesElements>() &&
                    llvm::any_of(op.getOperands(), [&](Value operand) {
                      return grads.getType(operand) == f32;
                    });
    if (isGather(op)) {
      // A copy's gathered rows are activations, whose gradients stay narrow.
      keepsF32 &= !reads(copies);
    } else if (reads(weights) && (keepsF32 || isa<CastOp>(op))) {
      keepsF32 = true;
      weights.insert_range(op.getResults());
      if (isa<CastOp>(op) || reads(copies))
        copies.insert_range(op.getResults());
    }
    auto rule = dyn_cast<VjpOpInterface>(op);
    for (OpResult result : op.getResults())
      if (isFloat(result) &&
          (!rule || rule.isDifferentiable(result.getResultNumber())))
        grads.activate(result, keepsF32 ? f32 : getElementType(result));
  }
}

static DictionaryAttr nameGradient(Builder &builder, StringRef primal,
                                   NamedAttrList attributes) {
  attributes.set(kNameAttr, builder.getStringAttr(getGradientName(primal)));
  return attributes.getDictionary(builder.getContext());
}

/// Adds the argument "grad.<primal>", marked with the attribute `role`.
static FailureOr<Value> addArgument(func::FuncOp func, Type type,
                                    StringRef primal, StringRef role) {
  std::string name = getGradientName(primal);
  if (llvm::is_contained(getArguments(func).names, name))
    return emitError(func.getLoc(), "two arguments of the backward function "
                                    "would be named '")
           << name << "'; rename a tensor";
  Builder builder(func.getContext());
  NamedAttrList attributes;
  attributes.set(role, builder.getUnitAttr());
  unsigned index = func.getNumArguments();
  if (failed(func.insertArgument(index, type,
                                 nameGradient(builder, primal, attributes),
                                 func.getLoc())))
    return failure();
  return Value(func.getArgument(index));
}

static LogicalResult propagate(ArrayRef<Operation *> forward, GraphBuilder &g,
                               Gradients &grads) {
  for (Operation *op : llvm::reverse(forward)) {
    if (llvm::none_of(op->getResults(), [&](Value v) { return grads.has(v); }))
      continue;
    auto rule = dyn_cast<VjpOpInterface>(op);
    if (!rule)
      return op->emitOpError("needs a gradient, and has no derivative rule")
             << (isa<CompositeOpInterface>(op)
                     ? " of its own; run --gf-expand-composites=keep-rules "
                       "first"
                     : "");
    g.setSource(op);
    rule.buildVjp(g, grads);
    if (grads.hasRefused())
      return failure();
  }
  return success();
}

/// Gives `func` the cotangents and accumulators as further arguments, and the
/// gradients as further results.
static LogicalResult appendBackward(func::FuncOp func, const Request &request) {
  auto forward = llvm::to_vector(
      llvm::make_pointer_range(func.front().without_terminator()));
  OpBuilder builder(getReturn(func));
  GraphBuilder g(builder, func);
  Gradients grads(g);
  activate(func, request, grads);

  for (unsigned index : request.of) {
    Value result = getReturn(func)->getOperand(index);
    std::optional<Value> cotangent = addArgument(
        func, result.getType(), getResultName(func, index), kCotangentAttr);
    if (!cotangent)
      return failure();
    grads.add(result, *cotangent);
  }
  if (failed(propagate(forward, g, grads)))
    return failure();

  g.setSource(func);
  for (unsigned index : request.wrt) {
    Value argument = func.getArgument(index);
    std::string name = getArgumentName(func, index);
    NamedAttrList attributes;
    attributes.set(kGradientAttr, builder.getUnitAttr());
    if (llvm::is_contained(request.accumulate, index)) {
      std::optional<Value> accumulator = addArgument(
          func, withElementType(argument, g.f32()), name, kAccumulatorAttr);
      if (!accumulator)
        return failure();
      grads.add(argument, *accumulator);
      attributes.set(kOverwritesAttr,
                     builder.getStringAttr(getGradientName(name)));
    }
    Value gradient = grads.ofOrZeros(argument);
    getReturn(func)->insertOperands(func.getNumResults(), gradient);
    if (failed(func.insertResult(func.getNumResults(), gradient.getType(),
                                 nameGradient(builder, name, attributes))))
      return failure();
  }
  return success();
}

/// Makes the gf.grad marks say which gradients there are.
static void updateMarks(func::FuncOp func, const Request &request) {
  for (unsigned index : llvm::seq(func.getNumArguments())) {
    if (!llvm::is_contained(request.wrt, index))
      func.removeArgAttr(index, kGradAttr);
    else if (!func.getArgAttr(index, kGradAttr))
      func.setArgAttr(index, kGradAttr, UnitAttr::get(func.getContext()));
  }
}

static bool hasMarkedArgument(ModuleOp module) {
  return llvm::any_of(module.getOps<func::FuncOp>(), [](func::FuncOp func) {
    return llvm::any_of(llvm::seq(func.getNumArguments()), [&](unsigned i) {
      return func.getArgAttr(i, kGradAttr) != nullptr;
    });
  });
}

namespace {

struct AppendBackwardPass : impl::AppendBackwardPassBase<AppendBackwardPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  LogicalResult run(ModuleOp module) {
    if (failed(enterPass(module, Form::Sized, getArgument())))
      return failure();
    if (ifAsked && wrt.empty() && !hasMarkedArgument(module))
      return success();
    std::optional<Entry> chosen = findEntry(module, entry);
    if (!chosen)
      return failure();
    func::FuncOp func = chosen->forward;
    if (chosen->isDifferentiated() ||
        module.lookupSymbol((func.getSymName() + kForwardSuffix).str()) ||
        module.lookupSymbol((func.getSymName() + kBackwardSuffix).str()))
      return emitError(func.getLoc(), "@")
             << chosen->getName() << " is differentiated already";
    if (func->hasAttr(kForwardOnlyAttr))
      return emitError(func.getLoc(), "@")
             << chosen->getName()
             << " has been lowered, and has lost rules of its derivative; "
                "differentiate the program that it came from";
    std::optional<Request> request = makeRequest(func, wrt, of, accumulate);
    if (!request)
      return failure();
    updateMarks(func, *request);
    return appendBackward(func, *request);
  }
};

} // namespace
} // namespace mlir::gf
