#include "lib/SourceText.h"

#include "passes/Limits.h"
#include "runtime/Errors.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>

namespace gradfuse {
namespace {

/// The most text that the uses of aliases may stand for. Each alias can name
/// the one before it twice, so forty lines could otherwise mean terabytes.
constexpr size_t kMaxExpandedBytes = kMaxProgramBytes;

/// Follows the nesting of a text, with each alias standing for its definition.
class NestingScanner {
public:
  explicit NestingScanner(std::string_view text) : text(text) {}

  /// Why the text is refused, or nothing. Leaves `at` on the cause.
  std::string scan() {
    for (; at < text.size(); ++at) {
      if (isAt("//"))
        at = std::min(text.find('\n', at), text.size());
      else if (isAt("->") || isAt(">=") || isAt("<="))
        ++at;
      else if (isAt("affine_map") || isAt("affine_set"))
        // Their expressions recurse without brackets, and no op takes one.
        return "affine maps and sets have no place in a program";
      else if (isAt("\""))
        skipString();
      else if (isOneOf("([{<"))
        reach(++depth);
      else if (isOneOf(")]}>"))
        depth = std::max(depth - 1, 0);
      else if (isOneOf("#!"))
        readAlias();
      else if (isOneOf("%@^"))
        readReference();

      if (deepest > kMaxNesting)
        return concatText("nesting is deeper than the limit of ", kMaxNesting);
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
    size_t bytes = 0; ///< What the aliases inside it add.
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

  void skipString() {
    while (++at < text.size() && text[at] != '"' && text[at] != '\n')
      at += text[at] == '\\';
  }

  /// Stops on the name's last character.
  std::string_view readName() {
    size_t begin = at;
    auto continues = [](unsigned char c) {
      return std::isalnum(c) || c == '_' || c == '.' || c == '$' || c == '-';
    };
    while (at + 1 < text.size() && continues(text[at + 1]))
      ++at;
    return text.substr(begin, at + 1 - begin);
  }

  bool isBeforeEquals() const {
    size_t next = text.find_first_not_of(" \t\n", at + 1);
    return next != std::string_view::npos && text[next] == '=';
  }

  void readReference() {
    if (readName()[0] != '%')
      return;
    defining = nullptr; // No alias holds a value.
    definitions += isBeforeEquals();
  }

  void readAlias() {
    std::string_view name = readName();
    if (depth == 0 && isBeforeEquals()) {
      defining = &aliases[name];
    } else if (auto used = aliases.find(name); used != aliases.end()) {
      Alias alias = used->second;
      reach(depth + alias.depth);
      expandedBytes += alias.bytes + name.size();
      if (defining)
        defining->bytes += alias.bytes + name.size();
    }
  }

  std::string_view text;
  int depth = 0, deepest = 0, definitions = 0;
  size_t expandedBytes = 0;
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

  NestingScanner scanner(clean);
  std::string refusal = scanner.scan();
  if (refusal.empty())
    return clean;
  std::string_view before = std::string_view(clean).substr(0, scanner.at);
  return makeError(ErrorCode::InvalidProgram, name, ":",
                   std::ranges::count(before, '\n') + 1, ":",
                   before.size() - before.rfind('\n'), ": error: ", refusal);
}

} // namespace gradfuse
