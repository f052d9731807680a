// Attention past the edges of a vector, a strip, a tile and a task.
#include "test/cpu/OnCpu.h"

#include "llvm/Support/FormatVariadic.h"

namespace gradfuse::test {
namespace {

using Chains = OnEachInstructionSet;

/// Two query heads share their keys. Each token sees `window` tokens at most.
Source writeAttention(DType type, int keyWidth, int valueWidth, int window) {
  return {"attention",
          llvm::formatv(R"(
    !q = tensor<2x?x{1}x{0}>
    !k = tensor<1x?x{1}x{0}>
    !v = tensor<1x?x{2}x{0}>
    !y = tensor<2x?x{2}x{0}>
    !s = tensor<2x?x?xf32>
    !p = tensor<2x?x?x{0}>
    !i = tensor<1x?x1xi32>
    !j = tensor<1x1x?xi32>
    !age = tensor<1x?x?xi32>
    !mask = tensor<1x?x?xi1>
    func.func @f(%q: !q {{gf.grad}, %k: !k {{gf.grad}, %v: !v {{gf.grad}) -> !y {{
      %products = gf.matmul %q, %k transpose_rhs : (!q, !k) -> !s
      %scale = gf.constant dense<0.0625> : tensor<f32>
      %s = gf.mul %products, %scale : (!s, tensor<f32>) -> !s
      %i = gf.positions %s axis(1) : (!s) -> !i
      %j = gf.positions %s axis(2) : (!s) -> !j
      %age = gf.sub %i, %j : (!i, !j) -> !age
      %window = gf.constant dense<{3}> : tensor<i32>
      %is_past = gf.compare %i, %j predicate<ge> : (!i, !j) -> !mask
      %is_near = gf.compare %age, %window predicate<lt> : (!age, tensor<i32>) -> !mask
      %never = gf.constant dense<0xFF800000> : tensor<f32>
      %causal = gf.select %is_past, %s, %never : (!mask, !s, tensor<f32>) -> !s
      %logits = gf.select %is_near, %causal, %never : (!mask, !s, tensor<f32>) -> !s
      %wide = gf.softmax %logits : !s
      %p = gf.cast %wide : (!s) -> !p
      %y = gf.matmul %p, %v : (!p, !v) -> !y
      return %y : !y
    })",
                        toString(type), keyWidth, valueWidth, window)};
}

TEST_P(Chains, MatchTheInterpreter) {
  for (const DType type : {DType::F32, DType::BF16, DType::F16}) {
    const Source narrow = writeAttention(type, 8, 40, 38);
    for (const int64_t tokens : {0, 1, 131})
      expectAsInterpreted(device(), Example(narrow, tokens));
    expectAsInterpreted(device(),
                        Example(writeAttention(type, 256, 248, 99), 19));
  }
}

INSTANTIATE_TEST_SUITE_P(, Chains, allInstructionSets(), nameInstructionSet);

TEST(Chain, GivesTheSameBitsAtAnyThreadCount) {
  for (const DType type : {DType::F32, DType::BF16})
    expectSameBitsOnAnyThreads(
        Example(writeAttention(type, 24, 16, 300), 1201));
}

} // namespace
} // namespace gradfuse::test
