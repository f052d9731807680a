// The compiler's front door, with what the tools add to it.
#pragma once

#include "gradfuse/Compiler.h"

#include <functional>

namespace gradfuse {

struct Source {
  std::string name;
  std::string contents;
};

Result<Source> readSource(const std::string &path);

/// Refuses options that contradict one another or that no program could meet.
Result<void> checkOptions(const CompileOptions &options);

/// Picks one of `tiles`, which the model has ranked, for the GEMM that
/// `key` describes.
using PickTile = std::function<size_t(const std::string &key,
                                      const std::vector<std::string> &tiles)>;

struct CompileHooks {
  /// Sees the IR after each pass that changes it, and after each stage.
  std::function<void(std::string_view pass, std::string_view ir)> afterPass;
  PickTile pickTile;
};

Result<Plan> compile(const Source &source, const CompileOptions &options,
                     const CompileHooks &hooks = {});

class ParsedModule;

/// The same for valid options, and IR of our own that may hold gfk's graph ops.
/// It leaves kernels in their place.
Result<Plan> compileTrusted(const ParsedModule &program,
                            const CompileOptions &options,
                            const CompileHooks &hooks = {});

} // namespace gradfuse
