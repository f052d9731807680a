// What the `?` of a plan stand for where no tensor gives their sizes.
#pragma once

#include "gradfuse/Result.h"
#include "runtime/core/PlanData.h"

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradfuse {

/// One value for all of a plan's free symbols, or one for each.
struct Tokens {
  Tokens(int64_t all = 0) : values{all} {}
  Tokens(std::vector<int64_t> each) : values(std::move(each)) {}

  std::vector<int64_t> values;
};

/// A symbol that the inputs bind, with the first axis on which it stands alone.
struct FreeSymbol {
  plan::Dim::Linear size;
  const plan::TensorSpec *input = nullptr;
  size_t axis = 0;
};

/// In the order of the inputs and their axes.
std::vector<FreeSymbol> findFreeSymbols(const plan::PlanData &plan);

/// A value for each of the plan's symbols, by number.
Result<std::vector<int64_t>> assignSymbols(const plan::PlanData &plan,
                                           const Tokens &tokens);

/// The reverse of that.
Tokens pickTokens(const plan::PlanData &plan, std::span<const int64_t> symbols);

/// From "4096" or "8x512". Messages name `flag`.
Result<std::vector<int64_t>> parseSizes(std::string_view text,
                                        std::string_view flag);
std::string spellSizes(const std::vector<int64_t> &sizes);

} // namespace gradfuse
