#include "runtime/cuda/jit/Headers.h"

#include "runtime/core/Errors.h"

#include <algorithm>
#include <optional>

namespace gradfuse::jit {
namespace {

/// What follows `#word` on a line that holds that directive.
std::optional<std::string_view> directive(std::string_view line,
                                          std::string_view word) {
  for (const std::string_view expected : {std::string_view("#"), word}) {
    line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
    if (!line.starts_with(expected))
      return std::nullopt;
    line.remove_prefix(expected.size());
  }
  return line.substr(std::min(line.find_first_not_of(" \t"), line.size()));
}

std::optional<std::string_view> includedName(std::string_view line) {
  const auto rest = directive(line, "include");
  if (!rest || !rest->starts_with('"'))
    return std::nullopt;
  return rest->substr(1, rest->find('"', 1) - 1);
}

struct Inliner {
  explicit Inliner(std::span<const plan::Header> headers)
      : headers(headers), used(headers.size()) {}

  Result<void> add(std::string_view source) {
    while (!source.empty()) {
      const std::string_view line = source.substr(0, source.find('\n'));
      source.remove_prefix(std::min(line.size() + 1, source.size()));
      if (const auto name = includedName(line))
        GRADFUSE_TRY(addHeader(*name));
      else if (directive(line, "pragma") != "once")
        text.append(line).push_back('\n');
    }
    return {};
  }

  Result<void> addHeader(std::string_view name) {
    const auto header = std::ranges::find(headers, name, &plan::Header::name);
    if (header == headers.end())
      return makeError(ErrorCode::Internal, "a kernel includes \"", name,
                       "\", which is not a device header");
    if (used[header - headers.begin()])
      return {};
    used[header - headers.begin()] = true;
    return add(header->text);
  }

  std::span<const plan::Header> headers;
  std::vector<bool> used;
  std::string text;
};

} // namespace

std::span<const plan::Header> embeddedHeaders() {
  static const std::vector<plan::Header> headers = {
#include "runtime/EmbeddedHeaders.inc"
  };
  return headers;
}

Result<std::string> inlineIncludes(std::string_view source,
                                   std::span<const plan::Header> headers) {
  Inliner inliner(headers);
  GRADFUSE_TRY(inliner.add(source));
  return std::move(inliner.text);
}

Result<std::vector<plan::Header>>
usedHeaders(std::span<const plan::Kernel> kernels,
            std::span<const plan::Header> headers) {
  Inliner inliner(headers);
  for (const plan::Kernel &kernel : kernels) {
    GRADFUSE_TRY(inliner.add(kernel.source));
    GRADFUSE_TRY(inliner.add(kernel.leanSource));
  }
  std::vector<plan::Header> used;
  for (size_t i = 0; i < headers.size(); ++i)
    if (inliner.used[i])
      used.push_back(headers[i]);
  return used;
}

} // namespace gradfuse::jit
