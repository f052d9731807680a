#include "tools/sim/ptx/Lexer.h"

#include "tools/sim/Fault.h"

#include <algorithm>

namespace gradfuse::sim::ptx {

static bool isWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         (c >= '0' && c <= '9') || c == '_' || c == '$' || c == '%';
}

void Lexer::skipBlanks() {
  while (!rest.empty()) {
    std::size_t length = 1;
    if (rest.starts_with("//"))
      length = rest.find('\n');
    else if (rest.starts_with("/*"))
      length = std::min(rest.find("*/"), rest.size()) + 2;
    else if (static_cast<unsigned char>(rest[0]) > ' ')
      return;
    std::string_view skipped = rest.substr(0, length);
    tokenLine += std::ranges::count(skipped, '\n');
    rest.remove_prefix(skipped.size());
  }
}

std::size_t Lexer::tokenLength() const {
  if (rest.empty())
    return 0;
  if (rest[0] == '"')
    return std::min(rest.find('"', 1), rest.size() - 1) + 1;
  // An opcode keeps its modifiers, but ".reg.b32" is two directives.
  bool isDirective = rest[0] == '.';
  if (!isDirective && !isWordCharacter(rest[0]))
    return 1;
  std::size_t length = 1;
  while (length < rest.size()) {
    if (isWordCharacter(rest[length]) || (rest[length] == '.' && !isDirective))
      ++length;
    else if (rest.substr(length).starts_with("::"))
      length += 2;
    else
      break;
  }
  return length;
}

std::string_view Lexer::next() {
  if (ended)
    refuse("the text ends too early");
  std::string_view taken = token;
  skipBlanks();
  token = rest.substr(0, tokenLength());
  rest.remove_prefix(token.size());
  ended = token.empty();
  return taken;
}

bool Lexer::accept(std::string_view expected) {
  if (token != expected)
    return false;
  next();
  return true;
}

void Lexer::expect(std::string_view expected) {
  if (!accept(expected))
    refuse("expected '" + std::string(expected) + "', found '" +
           std::string(token) + "'");
}

void Lexer::skipLine() {
  for (int first = tokenLine; !ended && tokenLine == first;)
    next();
}

void Lexer::refuse(const std::string &why) const {
  fail(CUDA_ERROR_INVALID_PTX, "PTX line %d: %s", tokenLine, why.c_str());
}

} // namespace gradfuse::sim::ptx
