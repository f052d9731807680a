#include "lib/Interpreter/Interpreter.h"

#include "dialect/Graph/Origin.h"
#include "dialect/Graph/Signature.h"
#include "lib/Interpreter/Machine.h"
#include "mlir/IR/Diagnostics.h"
#include "passes/Pipelines.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

namespace mlir::gf {

using gradfuse::DType;

/// Null unless it is a float that ops compute with.
static const llvm::fltSemantics *getSemantics(DType dtype) {
  const gradfuse::DTypeInfo &row = info(dtype);
  if (!isFloat(dtype))
    return nullptr;
  for (const int each : llvm::seq_inclusive<int>(0, APFloat::S_MaxSemantics)) {
    const llvm::fltSemantics &format =
        APFloat::EnumToSemantics(static_cast<APFloat::Semantics>(each));
    if (std::cmp_equal(APFloat::getSizeInBits(format),
                       1 + row.exponentBits + row.fractionBits) &&
        std::cmp_equal(APFloat::semanticsPrecision(format),
                       1 + row.fractionBits))
      return &format;
  }
  return nullptr;
}

HostTensor HostTensor::fromBytes(DType dtype, std::vector<int64_t> shape,
                                 const void *data) {
  HostTensor tensor{dtype, std::move(shape), {}};
  tensor.elements.resize(llvm::product_of(tensor.shape));
  size_t width = byteWidth(dtype);
  const llvm::fltSemantics *semantics = getSemantics(dtype);
  for (auto [index, element] : llvm::enumerate(tensor.elements)) {
    uint64_t bits = 0;
    std::memcpy(&bits, static_cast<const char *>(data) + index * width, width);
    if (semantics)
      element.real =
          APFloat(*semantics, APInt(8 * width, bits)).convertToDouble();
    else if (info(dtype).kind == gradfuse::DTypeKind::Mask)
      element.integer = bits != 0;
    else if (info(dtype).kind == gradfuse::DTypeKind::Storage)
      element.integer = static_cast<int64_t>(bits);
    else
      element.integer = llvm::SignExtend64(bits, 8 * width);
  }
  return tensor;
}

std::vector<std::byte> HostTensor::toBytes() const {
  size_t width = byteWidth(dtype);
  const llvm::fltSemantics *semantics = getSemantics(dtype);
  std::vector<std::byte> bytes(elements.size() * width);
  for (auto [index, element] : llvm::enumerate(elements)) {
    uint64_t bits = 0;
    if (semantics) {
      APFloat value(element.real);
      bool losesInfo = false;
      value.convert(*semantics, APFloat::rmNearestTiesToEven, &losesInfo);
      bits = value.bitcastToAPInt().getZExtValue();
    } else {
      bits = element.integer;
    }
    std::memcpy(&bytes[index * width], &bits, width);
  }
  return bytes;
}

/// The type as the IR spells it, without an encoding.
static std::string spell(ArrayRef<int64_t> shape, DType dtype) {
  std::string text = "tensor<";
  for (int64_t size : shape)
    text += (ShapedType::isDynamic(size) ? "?" : std::to_string(size)) + "x";
  return text.append(toString(dtype)) + ">";
}

template <typename... Args>
static llvm::Error refuse(const char *format, Args &&...args) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Args>(args)...));
}

namespace {

/// Matches the caller's tensors to arguments, and learns the symbols' values.
class Binder {
public:
  Binder(const HostTensors &inputs, const SourceMap &sources)
      : inputs(inputs), sources(sources) {}

  /// The function's arguments, with nulls in place of the saved ones.
  llvm::Expected<std::vector<SharedTensor>> bind(func::FuncOp func) {
    std::vector<SharedTensor> tensors(func.getNumArguments());
    SmallVector<Axis> axes;
    for (auto [index, argument] : llvm::enumerate(func.getArguments())) {
      if (isSavedArgument(func, index))
        continue;
      std::string name = getArgumentName(func, index);
      RankedTensorType type = getTensorType(argument);
      if (auto found = inputs.find(name); found != inputs.end()) {
        auto ties = func.getArgAttrOfType<ArrayAttr>(index, kTiedByAttr);
        if (llvm::Error error = check(name, type, found->second, ties, axes))
          return error;
        // Borrowed: the caller's tensors outlive the run.
        tensors[index] = SharedTensor(SharedTensor(), &found->second);
      } else if (isSoleScalarCotangent(func, index)) {
        tensors[index] = std::make_shared<HostTensor>(
            HostTensor{getDType(type.getElementType()), {}, {{.real = 1}}});
      } else {
        return refuse("input '{0}' is missing: expected {1}", name,
                      spell(type.getShape(), getDType(type.getElementType())));
      }
    }
    // The axes that give a symbol its value come first.
    for (const bool isLone : {true, false})
      for (const Axis &axis : axes)
        if (axis.size.getLoneSymbol().has_value() == isLone)
          if (llvm::Error error = bind(axis))
            return error;
    for (const auto &[size, origin] : getSurpluses(func)) {
      llvm::SetVector<StringRef> reasons;
      if (const int64_t surplus = evaluate(size, reasons); surplus < 0)
        return refuse(
            "{0} needs an axis that is {1} longer than it is, since {2}",
            sources.describe(origin), -surplus, llvm::join(reasons, " and "));
    }
    return tensors;
  }

  const DenseMap<StringAttr, int64_t> &getSymbols() const { return symbols; }

private:
  /// A dynamic axis of one of the caller's tensors.
  struct Axis {
    std::string tensor;
    size_t number;
    Size size;
    int64_t found;
    std::string tie;

    std::string count(int64_t length) const {
      return number == 0 ? llvm::formatv("{0} rows", length).str()
                         : llvm::formatv("{0} on axis {1}", length, number);
    }
  };

  static bool isSoleScalarCotangent(func::FuncOp func, unsigned index) {
    auto isCotangent = [&](unsigned each) {
      return func.getArgAttr(each, kCotangentAttr) != nullptr;
    };
    return isCotangent(index) && getRank(func.getArgument(index)) == 0 &&
           llvm::count_if(llvm::seq(func.getNumArguments()), isCotangent) == 1;
  }

  /// Checks what is static, and adds the rest to `axes`.
  llvm::Error check(const std::string &name, RankedTensorType type,
                    const HostTensor &tensor, ArrayAttr ties,
                    SmallVectorImpl<Axis> &axes) const {
    const DType dtype = getDType(type.getElementType());
    bool fits =
        tensor.dtype == dtype && type.getRank() == std::ssize(tensor.shape);
    std::string reason;
    for (auto [number, pair] :
         llvm::enumerate(llvm::zip(getSizes(type), tensor.shape))) {
      const auto [size, found] = pair;
      const std::string tie =
          ties && number < ties.size() ? sources.describe(ties[number]) : "";
      fits &= found >= 0 && (!size.isStatic() || size == found);
      if (!size.isStatic())
        axes.push_back({name, number, size, found, tie});
      else if (size != found && !tie.empty())
        reason = " (" + tie + " pins its '?')";
    }
    if (!fits)
      return refuse("input '{0}': expected {1}{2}, found {3}", name,
                    spell(type.getShape(), dtype), reason,
                    spell(tensor.shape, tensor.dtype));
    if (std::ssize(tensor.elements) != llvm::product_of(tensor.shape))
      return refuse("input '{0}': {1} elements do not fill {2}", name,
                    tensor.elements.size(), spell(tensor.shape, dtype));
    return llvm::Error::success();
  }

  /// Adds to `reasons` what has given the symbols their values.
  int64_t evaluate(const Size &size,
                   llvm::SetVector<StringRef> &reasons) const {
    const auto valueOf = [&](Symbol symbol) {
      reasons.insert(givers.at(symbol.name));
      return symbols.at(symbol.name);
    };
    return size.evaluate<Size>(valueOf).getStatic();
  }

  llvm::Error bind(const Axis &axis) {
    const std::optional<Symbol> lone = axis.size.getLoneSymbol();
    if (lone && !symbols.contains(lone->name)) {
      const int64_t factor = axis.size.getTerms().front().factor;
      const int64_t constant = axis.size.getConstant();
      if (axis.found < constant || (axis.found - constant) % factor != 0)
        return refuse("input '{0}': expected a multiple of {1}{2}, found {3}",
                      axis.tensor, axis.count(factor),
                      constant ? " plus " + std::to_string(constant) : "",
                      axis.found);
      symbols[lone->name] = (axis.found - constant) / factor;
      givers[lone->name] =
          llvm::formatv("'{0}' has {1}", axis.tensor, axis.found);
      return llvm::Error::success();
    }
    llvm::SetVector<StringRef> reasons;
    const int64_t expected = evaluate(axis.size, reasons);
    if (expected == axis.found)
      return llvm::Error::success();
    return refuse("input '{0}': expected {1}, since {2}, found {3}{4}",
                  axis.tensor, axis.count(expected),
                  llvm::join(reasons, " and "), axis.found,
                  axis.tie.empty() ? "" : " (" + axis.tie + " ties them)");
  }

  const HostTensors &inputs;
  const SourceMap &sources;
  DenseMap<StringAttr, int64_t> symbols;
  /// What gave each symbol its value, for messages.
  DenseMap<StringAttr, std::string> givers;
};

} // namespace

/// Turns `module` into primitives and finds its entry. Errors come back as a
/// value, not through the context.
static llvm::Expected<Entry> lower(ModuleOp module, StringRef name) {
  std::string message;
  ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &error) {
    if (error.getSeverity() != DiagnosticSeverity::Error)
      return;
    llvm::raw_string_ostream os(message);
    if (auto loc = error.getLocation()->findInstanceOf<FileLineColLoc>())
      os << loc.getFilename().strref() << ':' << loc.getLine() << ':'
         << loc.getColumn() << ": ";
    os << error;
  });
  std::optional<Entry> entry;
  if (succeeded(decompose(module, name)))
    entry = findEntry(module, name);
  if (!entry)
    return llvm::createStringError(message);

  return *entry;
}

/// Runs `func`, taking its saved arguments from `saved`. Its named results go
/// to `outputs`, and its saved ones to `saved`.
static llvm::Error call(Machine &machine, func::FuncOp func,
                        std::vector<SharedTensor> arguments,
                        std::vector<SharedTensor> &saved,
                        HostTensors &outputs) {
  auto next = saved.begin();
  for (SharedTensor &argument : arguments) {
    if (argument)
      continue;
    if (next == saved.end())
      return refuse(
          "@{0} takes saved values, and no forward function gives them",
          func.getSymName());
    argument = std::move(*next++);
  }
  saved.clear();
  auto results = machine.run(func.front(), arguments);
  if (!results)
    return results.takeError();
  for (auto [index, result] : llvm::enumerate(*results)) {
    if (isSavedResult(func, index))
      saved.push_back(result);
    else
      outputs[getResultName(func, index)] = *result;
  }
  return llvm::Error::success();
}

llvm::Expected<HostTensors> interpret(ModuleOp module,
                                      const HostTensors &inputs,
                                      const InterpreterOptions &options) {
  OwningOpRef<ModuleOp> copy = module.clone();
  llvm::Expected<Entry> entry = lower(*copy, options.entry);
  if (!entry)
    return entry.takeError();

  // Every input is checked before anything runs.
  const SourceMap sources(*copy);
  Binder binder(inputs, sources);
  SmallVector<std::pair<func::FuncOp, std::vector<SharedTensor>>> calls;
  for (func::FuncOp func : {entry->forward, entry->backward}) {
    if (!func)
      continue;
    auto arguments = binder.bind(func);
    if (!arguments)
      return arguments.takeError();
    calls.emplace_back(func, std::move(*arguments));
  }

  Machine machine(options.f64, binder.getSymbols());
  if (options.noiseSeed != 0)
    machine.noise.emplace(options.noiseSeed);
  std::vector<SharedTensor> saved;
  HostTensors outputs;
  for (auto &[func, arguments] : calls)
    if (llvm::Error error =
            call(machine, func, std::move(arguments), saved, outputs))
      return error;
  if (options.branches)
    *options.branches = machine.branches;
  return outputs;
}

} // namespace mlir::gf
