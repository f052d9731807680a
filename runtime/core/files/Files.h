// Reading and writing whole files.
#pragma once

#include "gradfuse/Result.h"

#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace gradfuse::files {

/// A private mapping: writes to it do not reach the file.
struct MappedFile {
  std::shared_ptr<char> data;
  size_t size = 0;

  std::string_view bytes() const { return {data.get(), size}; }
};

Result<MappedFile> map(const std::string &path);
Result<std::string> read(const std::string &path, size_t maxBytes);

/// Ends the name of a file that `writeWhole` has not yet published.
constexpr std::string_view kPartialSuffix = ".partial";

/// Whether the file must survive a power cut, at the cost of an fsync.
enum class Durable : bool { No, Yes };

/// Writes `parts` beside `path` and renames the result into place. A file that
/// it replaces keeps its permissions.
Result<void> writeWhole(const std::string &path,
                        std::span<const std::string_view> parts,
                        Durable durable = Durable::Yes);
Result<void> writeWhole(const std::string &path, std::string_view contents);

} // namespace gradfuse::files
