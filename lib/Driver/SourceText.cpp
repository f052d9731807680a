#include "lib/Driver/SourceText.h"

#include "passes/Limits.h"
#include "runtime/core/Errors.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <unordered_map>

namespace gradfuse {
namespace {

/// The most text that the uses of aliases may stand for. Each alias can name
/// the one before it twice, so forty lines could otherwise mean terabytes.
constexpr size_t kMaxExpandedBytes = kMaxProgramBytes;

/// MLIR reads a number, or a list of dimensions, in quadratic time.
constexpr size_t kMaxWordBytes = 400;
/// Its constants take time and memory for each bit of their type.
constexpr size_t kMaxIntegerBits = 128;
constexpr int kMaxOperators = 1000;
/// It makes room for N values on meeting `%name#N`.
constexpr size_t kMaxResultNumbers = size_t{1} << 24;

bool isWordPart(unsigned char c) {
  return std::isalnum(c) || c == '_' || c == '.' || c == '$';
}

/// The value of some digits, or a large one if it does not fit.
size_t toNumber(std::string_view digits) {
  uint32_t number = UINT32_MAX;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

/// The N of a word that ends in an integer type, such as `4xiN`, or else 0.
size_t getIntegerBits(std::string_view word) {
  const size_t digits = word.find_last_not_of("0123456789") + 1;
  std::string_view before = word.substr(0, digits);
  if (digits == word.size() || !before.ends_with('i'))
    return 0;
  before.remove_suffix(before.ends_with("si") || before.ends_with("ui") ? 2
                                                                        : 1);
  return before.empty() || before.ends_with('x') ? toNumber(word.substr(digits))
                                                 : 0;
}

/// Finds what would make MLIR's parser recurse too deep, or take more than
/// linear time. Each alias stands for its definition.
class Scanner {
public:
  explicit Scanner(std::string_view text) : text(text) {}

  /// Why the text is refused, or nothing. Leaves `at` on the cause.
  std::string scan() {
    for (; at < text.size(); ++at) {
      at = skipSpace(at);
      if (at == text.size())
        break;
      const size_t begin = at;
      std::string_view word;
      if (isAt("->") || isAt(">=") || isAt("<="))
        ++at;
      else if (isAt("\""))
        readString();
      else if (isOneOf("([{<"))
        reach(++depth);
      else if (isOneOf(")]}>"))
        depth = std::max(depth - 1, 0);
      else if (isOneOf("#!"))
        readAlias();
      else if (isOneOf("%@^"))
        readReference();
      else if (isWordPart(text[at]))
        word = readWhile(isWordPart);
      if (defining)
        defining->bytes += at + 1 - begin;
      countOperators(begin, word);

      if (word.size() > kMaxWordBytes)
        return concatText("a number, shape or keyword is past the limit of ",
                          kMaxWordBytes, " characters");
      if (getIntegerBits(word) > kMaxIntegerBits)
        return concatText("an integer type is past the limit of ",
                          kMaxIntegerBits, " bits");
      if (resultNumbers > kMaxResultNumbers)
        return concatText("result numbers add up past the limit of ",
                          kMaxResultNumbers);
      if (deepest > kMaxNesting)
        return concatText("nesting is deeper than the limit of ", kMaxNesting);
      if (operators > kMaxOperators)
        return concatText("an expression is past the limit of ", kMaxOperators,
                          " operators");
      if (definitions > kMaxOps)
        return concatText("the program is past the limit of ", kMaxOps, " ops");
      if (expandedBytes > kMaxExpandedBytes)
        return concatText("aliases expand past the limit of ",
                          kMaxExpandedBytes, " bytes");
    }
    return {};
  }

  size_t at = 0;

private:
  struct Alias {
    int depth = 0;
    size_t bytes = 0; ///< Of its tokens, and of the aliases among them.
  };

  bool isAt(std::string_view word) const {
    return text[at] == word[0] && text.substr(at).starts_with(word);
  }
  bool isOneOf(std::string_view set) const {
    return set.find(text[at]) != std::string_view::npos;
  }

  void reach(int level) {
    deepest = std::max(deepest, level);
    if (defining)
      defining->depth = std::max(defining->depth, level);
  }

  /// An affine expression recurses at each operator, with no brackets.
  void countOperators(size_t begin, std::string_view word) {
    const std::string_view token = text.substr(begin, at + 1 - begin);
    if (token == "," || token == ":" || token == "=")
      operators = 0;
    operators += token == "+" || token == "-" || token == "*" ||
                 word == "mod" || word == "floordiv" || word == "ceildiv";
  }

  void readString() {
    while (++at < text.size() && text[at] != '"' && text[at] != '\n')
      at += text[at] == '\\';
    // An op in the generic form ends the alias before it.
    if (depth == 0 && at < text.size() && isBefore('('))
      defining = nullptr;
  }

  /// The first place from `place` on that is neither blank nor in a comment.
  size_t skipSpace(size_t place) const {
    constexpr std::string_view kBlanks(" \t\n\r\0", 5);
    while (place < text.size()) {
      if (text.substr(place).starts_with("//"))
        place = text.find_first_of("\n\r", place);
      else if (kBlanks.find(text[place]) != std::string_view::npos)
        ++place;
      else
        return place;
    }
    return text.size();
  }

  /// Takes this character and those that continue it, and stops on the last.
  template <class Predicate>
  std::string_view readWhile(Predicate continues) {
    size_t begin = at;
    while (at + 1 < text.size() && continues(text[at + 1]))
      ++at;
    return text.substr(begin, at + 1 - begin);
  }

  std::string_view readName() {
    return readWhile([](char c) { return isWordPart(c) || c == '-'; });
  }

  bool isBefore(char c) const {
    return text.substr(skipSpace(at + 1)).starts_with(c);
  }
  bool isBeforeEquals() const { return isBefore('='); }

  void readReference() {
    if (readName()[0] != '%')
      return;
    defining = nullptr; // No alias holds a value.
    definitions += isBeforeEquals();
    if (!isBefore('#'))
      return;
    at = skipSpace(at + 1);
    const std::string_view number = readName().substr(1);
    if (!number.empty() && std::isdigit(static_cast<unsigned char>(number[0])))
      resultNumbers += toNumber(number);
  }

  void readAlias() {
    std::string_view name = readName();
    if (depth == 0 && isBeforeEquals()) {
      defining = &aliases[name];
    } else if (auto used = aliases.find(name); used != aliases.end()) {
      Alias alias = used->second;
      reach(depth + alias.depth);
      expandedBytes += alias.bytes;
      if (defining)
        defining->bytes += alias.bytes;
    }
  }

  std::string_view text;
  int depth = 0, deepest = 0, definitions = 0, operators = 0;
  size_t expandedBytes = 0, resultNumbers = 0;
  std::unordered_map<std::string_view, Alias> aliases;
  Alias *defining = nullptr;
};

} // namespace

Result<std::string> prepareText(std::string_view text, std::string_view name) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    return makeError(ErrorCode::InvalidProgram, name,
                     ": expected UTF-8, found UTF-16");
  if (text.starts_with("\xEF\xBB\xBF"))
    text.remove_prefix(3);

  std::string clean;
  clean.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i)
    if (text[i] != '\r' || !text.substr(i).starts_with("\r\n"))
      clean += text[i];

  Scanner scanner(clean);
  std::string refusal = scanner.scan();
  if (refusal.empty())
    return clean;
  std::string_view before = std::string_view(clean).substr(0, scanner.at);
  return makeError(ErrorCode::InvalidProgram, name, ":",
                   std::ranges::count(before, '\n') + 1, ":",
                   before.size() - before.rfind('\n'), ": error: ", refusal);
}

} // namespace gradfuse
