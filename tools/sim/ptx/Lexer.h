#pragma once

#include <string>
#include <string_view>

namespace gradfuse::sim::ptx {

/// Splits PTX into words, directives, strings and single punctuation marks.
class Lexer {
public:
  explicit Lexer(std::string_view text) : rest(text) { next(); }

  /// Empty at the end of the text.
  std::string_view peek() const { return token; }
  int line() const { return tokenLine; }

  std::string_view next();
  bool accept(std::string_view expected);
  void expect(std::string_view expected);
  void skipLine();
  [[noreturn]] void refuse(const std::string &why) const;

private:
  void skipBlanks();
  std::size_t tokenLength() const;

  std::string_view rest, token;
  int tokenLine = 1;
  bool ended = false;
};

} // namespace gradfuse::sim::ptx
