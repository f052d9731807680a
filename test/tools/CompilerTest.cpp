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
              HasSubstr("affine maps"));
}

TEST(Compiler, RefusesWhatExpandsWithoutBound) {
  EXPECT_THAT(refusal(aliasChain(50, 4)), HasSubstr("aliases expand past"));
  EXPECT_THAT(refusal(callChain(50, 4)), HasSubstr("limit"));
  EXPECT_THAT(refusal(callChain(5000, 1)), HasSubstr("limit"));
  EXPECT_EQ(refusal(callChain(3, 2)), "compiled");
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
