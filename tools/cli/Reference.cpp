#include "tools/cli/Reference.h"

#include "dialect/Ops.h"
#include "runtime/core/Errors.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace gradfuse::cli {
namespace {

/// That of a rounding to `value`'s type.
Precision getPrecision(Value value) {
  const DTypeInfo &row = info(gf::getDType(gf::getElementType(value)));
  if (row.kind != DTypeKind::Float ||
      row.fractionBits > info(DType::F16).fractionBits)
    return Precision::F32;
  return row.fractionBits > info(DType::BF16).fractionBits ? Precision::F16
                                                           : Precision::BF16;
}

Precision getPrecision(gf::MatmulOp gemm, const CompileOptions &options) {
  const Precision operands = getPrecision(gemm.getLhs());
  if (operands == Precision::F32)
    return options.tf32 ? Precision::Tf32 : Precision::F32;
  return Precision::TensorCoreSum;
}

/// Unless it is strict, the compiler may round any gradient that follows from a
/// 16-bit GEMM as that GEMM's cotangent is rounded.
Precision getLoosestGemm(func::FuncOp forward) {
  Precision loosest = Precision::F32;
  for (gf::MatmulOp gemm : forward.getOps<gf::MatmulOp>())
    loosest = std::max(loosest, getPrecision(gemm.getLhs()));
  return loosest;
}

} // namespace

Result<Reference> Reference::load(const Source &source,
                                  const CompileOptions &options) {
  auto program = PlainProgram::load(source, options);
  GRADFUSE_TRY(program);
  Reference reference;
  reference.program = *std::move(program);
  const gf::Entry entry = reference.getEntry();

  llvm::StringSet<> seen;
  for (func::FuncOp func : {entry.forward, entry.backward}) {
    if (!func)
      continue;

    for (unsigned i = 0; i < func.getNumArguments(); ++i) {
      std::string name = gf::getArgumentName(func, i);
      if (!gf::isSavedArgument(func, i) && seen.insert(name).second)
        reference.names.push_back(name);
    }
  }
  return reference;
}

Precisions Reference::findPrecisions(const CompileOptions &options) const {
  const gf::Entry entry = getEntry();
  const Precision moved =
      options.strict ? Precision::F32 : getLoosestGemm(entry.forward);
  Precisions precisions;
  DenseMap<Value, Precision> behind;
  SmallVector<Precision> saved;
  for (func::FuncOp func : {entry.forward, entry.backward}) {
    if (!func)
      continue;
    for (auto [argument, precision] :
         llvm::zip(func.getArguments().take_back(saved.size()), saved))
      behind[argument] = precision;
    for (Operation &op : func.front()) {
      Precision inherited = Precision::F32;
      for (Value operand : op.getOperands())
        inherited = std::max(inherited, behind.lookup(operand));
      if (auto gemm = dyn_cast<gf::MatmulOp>(op))
        inherited = std::max(inherited, getPrecision(gemm, options));
      // An element that is only moved is not rounded again.
      const bool rounds =
          op.getNumOperands() != 0 && !op.hasTrait<gf::MovesElements>();
      for (Value result : llvm::make_filter_range(
               op.getResults(), [](Value each) { return gf::isFloat(each); }))
        behind[result] =
            rounds ? std::max(inherited, getPrecision(result)) : inherited;
    }
    for (auto [index, value] :
         llvm::enumerate(func.front().getTerminator()->getOperands())) {
      Precision precision = behind.lookup(value);
      if (func == entry.backward && precision != Precision::F32)
        precision = std::max(precision, moved);
      if (gf::isSavedResult(func, index))
        saved.push_back(precision);
      else
        precisions[gf::getResultName(func, index)] = precision;
    }
  }
  return precisions;
}

Result<gf::HostTensors> Reference::run(const gf::HostTensors &inputs,
                                       bool f64) const {
  auto outputs = gf::interpret(program.parsed->module(), inputs, {.f64 = f64});
  if (outputs)
    return std::move(*outputs);
  std::string message = llvm::toString(outputs.takeError());
  Error diagnosed = program.parsed->error();
  return diagnosed.message.empty() ? invalidArgument(message) : diagnosed;
}

gf::HostTensors unpack(const NamedTensors &tensors) {
  gf::HostTensors unpacked;
  for (const auto &[name, tensor] : tensors)
    unpacked[name] = gf::HostTensor::fromBytes(
        tensor.type, {tensor.shape.begin(), tensor.shape.end()}, tensor.data);
  return unpacked;
}

Result<NamedTensors> pack(const gf::HostTensors &tensors) {
  NamedTensors packed;
  for (const auto &[name, values] : tensors) {
    auto tensor = hostTensor(values.dtype, values.shape);
    GRADFUSE_TRY(tensor);
    llvm::copy(values.toBytes(), static_cast<std::byte *>(tensor->data));
    packed.push_back({name, *tensor});
  }
  return packed;
}

} // namespace gradfuse::cli
