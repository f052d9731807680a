#include "lib/Interpreter/Interpreter.h"

#include "dialect/Graph/Signature.h"
#include "lib/Interpreter/Machine.h"
#include "mlir/IR/Diagnostics.h"
#include "passes/Passes.h"
#include "llvm/Support/FormatVariadic.h"

#include <cstring>

namespace mlir::gf {

using gradfuse::DType;

/// Null for an integer type.
static const llvm::fltSemantics *getSemantics(DType dtype) {
  switch (dtype) {
  case DType::F32:
    return &APFloat::IEEEsingle();
  case DType::BF16:
    return &APFloat::BFloat();
  case DType::F16:
    return &APFloat::IEEEhalf();
  default:
    return nullptr;
  }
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
    else if (dtype == DType::I1)
      element.integer = bits != 0;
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
  explicit Binder(const HostTensors &inputs) : inputs(inputs) {}

  /// The function's arguments, with nulls in place of the saved ones.
  llvm::Expected<std::vector<SharedTensor>> bind(func::FuncOp func) {
    std::vector<SharedTensor> tensors(func.getNumArguments());
    for (auto [index, argument] : llvm::enumerate(func.getArguments())) {
      if (isSavedArgument(func, index))
        continue;
      std::string name = getArgumentName(func, index);
      RankedTensorType type = getTensorType(argument);
      if (auto found = inputs.find(name); found != inputs.end()) {
        auto pinnedBy = func.getArgAttrOfType<StringAttr>(index, kPinnedByAttr);
        if (llvm::Error error = check(name, type, found->second, pinnedBy))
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
    return tensors;
  }

  const DenseMap<StringAttr, int64_t> &getSymbols() const { return symbols; }

private:
  static bool isSoleScalarCotangent(func::FuncOp func, unsigned index) {
    auto isCotangent = [&](unsigned each) {
      return func.getArgAttr(each, kCotangentAttr) != nullptr;
    };
    return isCotangent(index) && getRank(func.getArgument(index)) == 0 &&
           llvm::count_if(llvm::seq(func.getNumArguments()), isCotangent) == 1;
  }

  llvm::Error check(const std::string &name, RankedTensorType type,
                    const HostTensor &tensor, StringAttr pinnedBy) {
    DType dtype = getDType(type.getElementType());
    auto fits = [](int64_t expected, int64_t found) {
      return found >= 0 &&
             (ShapedType::isDynamic(expected) || found == expected);
    };
    std::string reason;
    if (pinnedBy && type.getRank() > 0 && !tensor.shape.empty() &&
        tensor.shape[0] != type.getDimSize(0))
      reason = " (" + pinnedBy.str() + " pins its '?')";
    if (tensor.dtype != dtype ||
        !llvm::equal(type.getShape(), tensor.shape, fits))
      return refuse("input '{0}': expected {1}{2}, found {3}", name,
                    spell(type.getShape(), dtype), reason,
                    spell(tensor.shape, tensor.dtype));
    if (std::ssize(tensor.elements) != llvm::product_of(tensor.shape))
      return refuse("input '{0}': {1} elements do not fill {2}", name,
                    tensor.elements.size(), spell(tensor.shape, dtype));
    if (type.hasStaticShape())
      return llvm::Error::success();

    Size size = getSize(type, 0);
    int64_t rows = tensor.shape[0];
    auto [known, isFirst] =
        symbols.try_emplace(size.symbol, rows / size.factor);
    if (isFirst)
      sources[size.symbol] = llvm::formatv("'{0}' has {1}", name, rows);
    if (rows == known->second * size.factor)
      return llvm::Error::success();
    if (isFirst)
      return refuse("input '{0}': expected a multiple of {1} rows, found {2}",
                    name, size.factor, rows);
    return refuse("input '{0}': expected {1} rows, since {2}, found {3}", name,
                  known->second * size.factor, sources[size.symbol], rows);
  }

  const HostTensors &inputs;
  DenseMap<StringAttr, int64_t> symbols;
  /// What gave each symbol its value, for messages.
  DenseMap<StringAttr, std::string> sources;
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
  if (succeeded(prepare(module, name)))
    entry = findEntry(module, name);
  if (!entry)
    return llvm::createStringError(message);
  llvm::for_each(module.getOps<func::FuncOp>(), decomposeAll);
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
  Binder binder(inputs);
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
