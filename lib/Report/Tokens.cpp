#include "lib/Report/Tokens.h"

#include "runtime/core/Errors.h"
#include "runtime/core/ShapeBinder.h"

#include <charconv>
#include <set>

namespace gradfuse {

std::vector<FreeSymbol> findFreeSymbols(const plan::PlanData &plan) {
  std::vector<FreeSymbol> found;
  std::set<int> seen;
  for (const plan::TensorSpec &spec : plan.tensors)
    for (size_t axis = 0; axis < spec.shape.size(); ++axis)
      if (const auto size = spec.shape[axis].asLinear();
          size && spec.role == TensorRole::Input &&
          seen.insert(size->symbol).second)
        found.push_back({*size, &spec, axis});
  return found;
}

Result<std::vector<int64_t>> assignSymbols(const plan::PlanData &plan,
                                           const Tokens &tokens) {
  const std::vector<FreeSymbol> free = findFreeSymbols(plan);
  const bool isShared = tokens.values.size() == 1;
  if (!isShared && tokens.values.size() != free.size())
    return invalidArgument(
        "--tokens: expected one size, or one for each independent '?' of @",
        plan.name, ", which has ", free.size(), "; found ",
        spellSizes(tokens.values));
  std::vector<int64_t> symbols(plan.symbols.size());
  for (size_t i = 0; i < free.size(); ++i)
    symbols[free[i].size.symbol] = tokens.values[isShared ? 0 : i];
  return symbols;
}

Tokens pickTokens(const plan::PlanData &plan,
                  std::span<const int64_t> symbols) {
  std::vector<int64_t> values;
  for (const FreeSymbol &free : findFreeSymbols(plan))
    values.push_back(symbols[free.size.symbol]);
  return values;
}

Result<std::vector<int64_t>> parseSizes(std::string_view text,
                                        std::string_view flag) {
  std::vector<int64_t> sizes;
  for (size_t begin = 0; begin <= text.size();) {
    const size_t end = std::min(text.find('x', begin), text.size());
    int64_t &size = sizes.emplace_back();
    const auto [stop, fault] =
        std::from_chars(text.data() + begin, text.data() + end, size);
    if (fault != std::errc() || stop != text.data() + end || size < 0 ||
        size > plan::kMaxDynamicSize)
      return invalidArgument(
          flag,
          ": expected sizes from 0 to 2^31 - 1, as in 4096 or 8x512, found '",
          text, "'");
    begin = end + 1;
  }
  return sizes;
}

std::string spellSizes(const std::vector<int64_t> &sizes) {
  std::string text;
  for (const int64_t size : sizes)
    text += concatText(text.empty() ? "" : "x", size);
  return text;
}

} // namespace gradfuse
