#include "gradfuse/Compiler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

using namespace gradfuse;
using testing::HasSubstr;

namespace {

constexpr std::string_view kProgram =
    "// A comment with ((( and \" in it.\n"
    "func.func @f(%x: tensor<?x4xf32> {gf.grad}) -> tensor<?x4xf32> {\n"
    "  %y = gf.tanh %x : tensor<?x4xf32>\n"
    "  return %y : tensor<?x4xf32>\n"
    "}\n";

std::string repeat(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i)
    all += text;
  return all;
}

std::string refusal(std::string_view source) {
  auto plan = compileSource(source, {}, "model.mlir");
  if (plan)
    return "compiled";
  EXPECT_EQ(plan.error().code, ErrorCode::InvalidProgram);
  return plan.error().message;
}

std::string planBytes(std::string_view source) {
  auto plan = compileSource(source, {.grad = true});
  EXPECT_TRUE(plan) << plan.error().message;
  return plan ? plan->toBytes() : "";
}

/// Aliases #a1 to #a`count`, each an array of `uses` of the one before it.
std::string aliasChain(int count, int uses) {
  std::string text = "#a0 = 1\n";
  for (int i = 1; i <= count; ++i)
    text += "#a" + std::to_string(i) + " = [" +
            repeat("#a" + std::to_string(i - 1) + ", ", uses) + "0]\n";
  return text;
}

/// @f`count` calls the function before it `calls` times, and so on down.
std::string callChain(int count, int calls) {
  auto head = [&](int i) {
    return std::string("func.func ") + (i == count ? "@f" : "private @f") +
           std::to_string(i) + "(%v0: tensor<f32>) -> tensor<f32> {\n";
  };
  std::string text =
      head(0) + "%y = gf.neg %v0 : tensor<f32>\nreturn %y : tensor<f32>\n}\n";
  for (int i = 1; i <= count; ++i) {
    text += head(i);
    for (int call = 0; call < calls; ++call)
      text += "%v" + std::to_string(call + 1) + " = call @f" +
              std::to_string(i - 1) + "(%v" + std::to_string(call) +
              ") : (tensor<f32>) -> tensor<f32>\n";
    text += "return %v" + std::to_string(calls) + " : tensor<f32>\n}\n";
  }
  return text;
}

TEST(Compiler, NamesTheSignatureFromTheSource) {
  auto plan = compileSource(kProgram, {.target = "sm_89", .grad = true});
  ASSERT_TRUE(plan) << plan.error().message;
  EXPECT_EQ(plan->name(), "f");
  EXPECT_EQ(plan->target(), "sm_89");
  std::vector<std::string> names;
  for (const TensorInfo &tensor : plan->signature())
    names.push_back(tensor.name);
  EXPECT_THAT(names, testing::UnorderedElementsAre("x", "result0",
                                                   "grad.result0", "grad.x"));
}

TEST(Compiler, ReadsCrlfAndAByteOrderMarkAlike) {
  std::string windows = "\xEF\xBB\xBF";
  for (char c : kProgram)
    windows += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(planBytes(windows), planBytes(kProgram));
  EXPECT_THAT(refusal("\xFF\xFE"), HasSubstr("expected UTF-8, found UTF-16"));
}

TEST(Compiler, GivesTheSamePlanFromEveryThread) {
  std::vector<std::string> plans(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(plans.size());
    for (std::string &plan : plans)
      threads.emplace_back([&] { plan = planBytes(kProgram); });
  }
  EXPECT_THAT(plans, testing::Each(planBytes(kProgram)));
}

TEST(Compiler, LocatesErrors) {
  std::string source(kProgram);
  source.replace(source.find("tanh"), 4, "tanq");
  EXPECT_THAT(refusal(source), HasSubstr("model.mlir:3:8: error:"));
  EXPECT_THAT(refusal(""), HasSubstr("model.mlir"));
  EXPECT_THAT(refusal("ML\xEFR junk"), HasSubstr("model.mlir"));
}

TEST(Compiler, RefusesDeepNesting) {
  constexpr int kDepth = 30'000;
  EXPECT_THAT(refusal("\n#a = " + repeat("[", kDepth)),
              HasSubstr("model.mlir:2:70: error: nesting is deeper"));
  for (const std::string &source :
       {repeat("module {", kDepth), "!a = " + repeat("tuple<", kDepth),
        "!a = " + repeat("(() -> ", kDepth), aliasChain(kDepth, 1)})
    EXPECT_THAT(refusal(source), HasSubstr("nesting is deeper"));
  EXPECT_THAT(refusal("#a = affine_map<(i) -> (" + repeat("-", kDepth) + "i)>"),
              HasSubstr("1000 operators"));
}

TEST(Compiler, RefusesWhatExpandsWithoutBound) {
  EXPECT_THAT(refusal(aliasChain(50, 4)), HasSubstr("aliases expand past"));
  EXPECT_THAT(refusal(callChain(50, 4)), HasSubstr("limit"));
  EXPECT_THAT(refusal(callChain(5000, 1)), HasSubstr("limit"));
  EXPECT_EQ(refusal(callChain(3, 2)), "compiled");
}

// MLIR's parser would take quadratic time, or gigabytes, on each of these.
TEST(Compiler, RefusesTokensThatAreSlowToRead) {
  constexpr int kLength = 1'000'000;
  for (const std::string &source :
       {"#a = " + repeat("9", kLength), "#a = 0." + repeat("9", kLength),
        "!a = tensor<?" + repeat("x1", kLength) + "xf32>",
        "// A lone carriage return ends this.\r#a = " + repeat("9", kLength)})
    EXPECT_THAT(refusal(source), HasSubstr("limit of 400 characters"));
  EXPECT_THAT(refusal("#a = dense<-1> : tensor<4xi16777215>"),
              HasSubstr("limit of 128 bits"));
  EXPECT_THAT(refusal("func.func @f() { return %a#4000000000 : f32 }"),
              HasSubstr("result numbers"));
  EXPECT_THAT(refusal("#a // A comment.\n= \"" + repeat("a", kLength) +
                      "\"\n#b = [" + repeat("#a, ", 1000) + "0]"),
              HasSubstr("aliases expand past"));
}

/// `before` and `after` around each number below `count`.
std::string numbered(std::string_view before, std::string_view after,
                     int count) {
  std::string all;
  for (int i = 0; i < count; ++i)
    all.append(before).append(std::to_string(i)).append(after);
  return all;
}

TEST(Compiler, RefusesLongLists) {
  const std::string head = "func.func @f(%x: tensor<2xf32>) { %y = ";
  EXPECT_THAT(refusal(head + "gf.neg %x " + numbered("a", " ", 200'000)),
              HasSubstr("more attributes than any op has"));
  EXPECT_THAT(refusal(head + "gf.sum %x axes[" + repeat("0, ", 500'000) +
                      "0] : (tensor<2xf32>) -> tensor<f32> return }"),
              HasSubstr("distinct 'axes'"));
  // Each undefined value is an error of its own, which quotes the one line.
  EXPECT_THAT(refusal(head + "gf.concat " + numbered("%u", ", ", 100'000) +
                      "%x axis(0) : tensor<2xf32> return }"),
              HasSubstr("undeclared SSA value"));
  EXPECT_THAT(refusal("func.func @f(" +
                      numbered("%a", ": tensor<?xf32>, ", 50'000) +
                      "%last: f32) { return }"),
              HasSubstr("argument 'last'"));
}

TEST(Compiler, RefusesSizesThatGrowWithEachOp) {
  std::string text = "!wide = tensor<?x1000003xf32>\n!flat = tensor<?xf32>\n"
                     "func.func @f(%v0: !flat) {\n";
  for (int i = 0; i < 5000; ++i) {
    const std::string n = std::to_string(i);
    text.append("%w" + n).append(" = gf.reshape %v" + n);
    text.append(" : (!flat) -> !wide\n%v" + std::to_string(i + 1));
    text.append(" = gf.sum %w" + n).append(" axes[1] : (!wide) -> !flat\n");
  }
  EXPECT_THAT(refusal(text + "return\n}"), HasSubstr("below 2^31"));
}

TEST(Compiler, RefusesTooManyOps) {
  EXPECT_THAT(refusal(repeat("%a =\n", 200'001)),
              HasSubstr("limit of 200000 ops"));
}

TEST(Compiler, RefusesHugeTensors) {
  auto identity = [](const std::string &dims) {
    std::string type = "tensor<" + dims + "f32>";
    return "func.func @f(%x: " + type + ") -> " + type +
           " { return %x : " + type + " }";
  };
  EXPECT_EQ(refusal(identity(repeat("2x", 16))), "compiled");
  EXPECT_THAT(refusal(identity(repeat("1x", 17))), HasSubstr("rank 17"));
  EXPECT_THAT(refusal(identity(repeat("4294967296x", 2))),
              HasSubstr("limit of 2^44 elements"));
}

} // namespace
