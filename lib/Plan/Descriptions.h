// What a plan tells users about where its kernels and values come from.
#pragma once

#include "dialect/Graph/Origin.h"
#include "dialect/Kernel/KernelOps.h"

#include <string>
#include <vector>

namespace mlir::gf {

/// Each as "moe.mlir:12:8 gf.linear".
std::vector<std::string> listSources(KernelOp kernel, const SourceMap &sources);
std::vector<std::string> listNotes(KernelOp kernel, const SourceMap &sources);
/// "gf.linear (line 12)".
std::string describeFirstSource(KernelOp kernel, const SourceMap &sources);
/// Its sizes, its element type and the op that gives it.
std::string describeSaved(Value value, const SourceMap &sources);

} // namespace mlir::gf
