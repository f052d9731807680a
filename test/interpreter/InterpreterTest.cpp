// Known answers, and the interpreter's API.

#include "test/interpreter/Programs.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <cmath>
#include <cstdlib>

namespace mlir::gf::test {
namespace {

using gradfuse::DType;

/// The comments of one case in an answers file:
///
///   // IN x: 1 -2 nan       an input, row-major; a cotangent defaults to ones
///   // OUT grad.x: 1 0 inf  an output, to six digits; 0 is exactly 0
///   // ERROR: text          or, how the run ends
struct Directives {
  llvm::StringMap<SmallVector<std::string>> inputs, outputs;
  std::string error;

  explicit Directives(StringRef source) {
    for (StringRef line : llvm::split(source, '\n')) {
      if (line.consume_front("// ERROR: "))
        error = line;
      else if (line.consume_front("// IN "))
        read(line, inputs);
      else if (line.consume_front("// OUT "))
        read(line, outputs);
    }
  }

  static void read(StringRef line,
                   llvm::StringMap<SmallVector<std::string>> &tensors) {
    auto [name, text] = line.split(':');
    SmallVector<StringRef> words;
    llvm::SplitString(text, words);
    tensors[name].assign(words.begin(), words.end());
  }
};

double toReal(const std::string &word) {
  return std::strtod(word.c_str(), nullptr);
}

HostTensor parseTensor(Value argument, ArrayRef<std::string> words) {
  int64_t rowLength = std::ssize(makeTensor(argument, 1).elements);
  HostTensor tensor = makeTensor(argument, std::ssize(words) / rowLength);
  EXPECT_EQ(tensor.elements.size(), words.size());
  for (auto [element, word] : llvm::zip(tensor.elements, words)) {
    if (isFloat(argument))
      element.real = roundTo(toReal(word), getElementType(argument));
    else
      element.integer = std::stoll(word);
  }
  return tensor;
}

/// The inputs of `func`. A dynamic cotangent has as many rows as its result.
HostTensors makeInputs(func::FuncOp func, const Directives &directives) {
  HostTensors inputs;
  for (auto [index, argument] : llvm::enumerate(func.getArguments())) {
    std::string name = getArgumentName(func, index);
    if (directives.inputs.contains(name)) {
      inputs[name] = parseTensor(argument, directives.inputs.at(name));
    } else if (func.getArgAttr(index, kCotangentAttr)) {
      size_t count =
          directives.outputs.lookup(StringRef(name).split('.').second).size();
      inputs[name] =
          parseTensor(argument, std::vector<std::string>(count, "1"));
    }
  }
  return inputs;
}

bool matches(const HostTensor &tensor, Scalar found, const std::string &word) {
  if (tensor.dtype == DType::I1 || tensor.dtype == DType::I32 ||
      tensor.dtype == DType::I64)
    return found.integer == std::stoll(word);
  double expected = toReal(word);
  if (!std::isfinite(expected))
    return std::isnan(expected) ? std::isnan(found.real)
                                : found.real == expected;
  return std::abs(found.real - expected) <= 2e-6 * std::abs(expected);
}

void expectOutputs(const HostTensors &outputs, const Directives &directives) {
  EXPECT_EQ(outputs.size(), directives.outputs.size());
  for (const auto &[name, tensor] : outputs) {
    SmallVector<std::string> words = directives.outputs.lookup(name);
    ASSERT_EQ(tensor.elements.size(), words.size()) << name;
    for (auto [position, found] : llvm::enumerate(tensor.elements))
      EXPECT_TRUE(matches(tensor, found, words[position]))
          << name << "[" << position << "] should be " << words[position]
          << ", and is the float " << found.real << " or the integer "
          << found.integer;
  }
}

void checkAnswers(StringRef source, StringRef function = {}) {
  SCOPED_TRACE(source.str());
  OwningOpRef<ModuleOp> module = parse(source);
  ASSERT_TRUE(module);
  ASSERT_TRUE(succeeded(prepare(*module, function)));
  if (source.contains("// OUT grad.") ||
      (function.empty() && source.contains("gf.grad"))) {
    ASSERT_TRUE(succeeded(differentiate(*module)));
  }
  Entry entry = getEntries(*module).front();
  Directives directives(source);
  auto outputs = interpret(
      *module,
      makeInputs(entry.backward ? entry.backward : entry.forward, directives));
  ASSERT_EQ(outputs ? "" : toString(outputs.takeError()), directives.error);
  if (outputs)
    expectOutputs(*outputs, directives);
}

using Answers = testing::TestWithParam<std::string>;

TEST_P(Answers, AreKnown) {
  std::string file = readInput("answers-" + GetParam() + ".mlir");
  for (StringRef source : llvm::split(file, "// -----"))
    checkAnswers(source);
}

INSTANTIATE_TEST_SUITE_P(Interpreter, Answers,
                         testing::Values("pointwise", "rounding", "rows", "moe",
                                         "losses", "errors"),
                         [](const auto &info) { return info.param; });

TEST(Interpreter, GivesTheAnswersInEachOpsOwnTest) {
  for (const auto &[mnemonic, source] : readOpTests())
    checkAnswers(source, "answers");
}

constexpr StringLiteral kAdd = R"(
  func.func @f(%x: tensor<?x2xbf16> {gf.grad}, %y: tensor<?x2xbf16>)
      -> (tensor<?x2xbf16> {gf.name = "sum"}) {
    %sum = gf.add %x, %y : tensor<?x2xbf16>
    return %sum : tensor<?x2xbf16>
  })";

HostTensor makeRow(double first, double second) {
  return {DType::BF16, {1, 2}, {{.real = first}, {.real = second}}};
}

std::string getError(ModuleOp module, const HostTensors &inputs,
                     const InterpreterOptions &options = {}) {
  auto outputs = interpret(module, inputs, options);
  return outputs ? "" : toString(outputs.takeError());
}

TEST(Interpreter, RoundsUnlessAskedForF64) {
  OwningOpRef<ModuleOp> module = parse(kAdd);
  HostTensors inputs = {{"x", makeRow(256, 0)}, {"y", makeRow(1, 0)}};
  auto first = [&](bool f64) {
    return cantFail(interpret(*module, inputs, {.f64 = f64}))["sum"]
        .elements[0];
  };
  EXPECT_EQ(first(false).real, 256);
  EXPECT_EQ(first(true).real, 257);
}

TEST(Interpreter, RefusesBadInputs) {
  OwningOpRef<ModuleOp> module = parse(kAdd);
  HostTensors inputs = {{"x", makeRow(1, 2)}};
  EXPECT_EQ(getError(*module, inputs),
            "input 'y' is missing: expected tensor<?x2xbf16>");
  inputs["y"] = {DType::F32, {1, 2}, {{}, {}}};
  EXPECT_EQ(getError(*module, inputs),
            "input 'y': expected tensor<?x2xbf16>, found tensor<1x2xf32>");
  inputs["y"] = {DType::BF16, {2}, {{}, {}}};
  EXPECT_EQ(getError(*module, inputs),
            "input 'y': expected tensor<?x2xbf16>, found tensor<2xbf16>");
  inputs["y"] = {DType::BF16, {1, 2}, {{}}};
  EXPECT_EQ(getError(*module, inputs),
            "input 'y': 1 elements do not fill tensor<1x2xbf16>");
  inputs["y"] = makeRow(3, 4);
  EXPECT_EQ(getError(*module, inputs), "");
  EXPECT_NE(getError(*module, inputs, {.entry = "g"}).find("function 'g'"),
            std::string::npos);
  ASSERT_TRUE(succeeded(differentiate(*module)));
  EXPECT_EQ(getError(*module, inputs),
            "input 'grad.sum' is missing: expected tensor<?x2xbf16>");
}

TEST(Interpreter, DefaultsASoleScalarCotangent) {
  OwningOpRef<ModuleOp> both = parse(R"(
    func.func @f(%x: tensor<f32> {gf.grad}) -> (tensor<f32>, tensor<f32>) {
      %y = gf.neg %x : tensor<f32>
      return %x, %y : tensor<f32>, tensor<f32>
    })");
  OwningOpRef<ModuleOp> one = both->clone();
  ASSERT_TRUE(succeeded(differentiate(*both)));
  ASSERT_TRUE(succeeded(differentiate(*one, {.of = {"result1"}})));
  HostTensors inputs = {{"x", {DType::F32, {}, {{.real = 5}}}}};
  EXPECT_EQ(cantFail(interpret(*one, inputs))["grad.x"].elements[0].real, -1);
  EXPECT_EQ(getError(*both, inputs),
            "input 'grad.result0' is missing: expected tensor<f32>");
}

TEST(Interpreter, AddsToAccumulators) {
  OwningOpRef<ModuleOp> module = parse(kAdd);
  ASSERT_TRUE(succeeded(differentiate(*module, {.accumulate = {"x"}})));
  HostTensors inputs = {{"x", makeRow(0, 0)},
                        {"y", makeRow(0, 0)},
                        {"grad.sum", makeRow(1, 2)},
                        {"grad.x", makeRow(1000, 0)}};
  inputs["grad.x"].dtype = DType::F32;
  HostTensor gradient = cantFail(interpret(*module, inputs))["grad.x"];
  EXPECT_EQ(gradient.dtype, DType::F32);
  EXPECT_EQ(gradient.elements[0].real, 1001);
}

TEST(HostTensor, PacksEveryType) {
  const uint8_t bytes[] = {0x01, 0x00, 0xC0, 0xBF, 0, 0, 0, 0x80};
  auto read = [&](DType dtype, int64_t count) {
    HostTensor tensor = HostTensor::fromBytes(dtype, {count}, bytes);
    std::vector<std::byte> packed = tensor.toBytes();
    EXPECT_TRUE(
        std::equal(packed.begin(), packed.end(), bytes,
                   [](std::byte a, uint8_t b) { return a == std::byte{b}; }));
    return tensor.elements.back();
  };
  EXPECT_EQ(read(DType::BF16, 2).real, -1.5);
  EXPECT_EQ(read(DType::F16, 2).real, -1.9375);
  EXPECT_EQ(read(DType::F32, 1).real, -1.5 - std::ldexp(1, -23));
  EXPECT_EQ(read(DType::I32, 2).integer, INT32_MIN);
  EXPECT_EQ(read(DType::I64, 1).integer, INT64_MIN + 0xBFC00001);
  EXPECT_EQ(read(DType::I1, 1).integer, 1);
}

// Across f32's range, at ties and on both sides of them.
TEST(Scalar, RoundsAsAPFloatDoes) {
  for (FloatType type : {FloatType(BFloat16Type::get(getContext())),
                         FloatType(Float16Type::get(getContext()))}) {
    for (uint32_t high = 0; high <= 0x7F800; high += 7) {
      for (uint32_t bits :
           {high << 12, (high << 12) + 1, (high << 12) + 0xFFF}) {
        auto value = -llvm::bit_cast<float>(std::min(bits, 0x7F800000U));
        APFloat expected(value);
        bool losesInfo = false;
        expected.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                         &losesInfo);
        ASSERT_EQ(roundTo(value, type), expected.convertToDouble()) << value;
      }
    }
  }
}

} // namespace
} // namespace mlir::gf::test
