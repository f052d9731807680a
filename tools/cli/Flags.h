// The flags that gradfuse-compile and gradfuse-run share.
#pragma once

#include "gradfuse/Compiler.h"
#include "lib/Report/Tokens.h"

#include "llvm/Support/CommandLine.h"

#include <string>
#include <vector>

namespace gradfuse::cli {

/// The category of a tool's own flags.
llvm::cl::OptionCategory &toolFlags();

/// Parses the command line and runs `tool`. Returns the exit status: 1, after
/// printing the message, if it gives an error.
int runTool(int argc, char **argv, const char *overview,
            Result<void> (*tool)());

CompileOptions getCompileOptions(const std::string &target);
/// Reads a plan, and tells the user of the program flags that it ignores.
Result<Plan> loadStoredPlan(const std::string &path);

bool wantsAutotune();
/// The value of `--tokens`, or `fallback` if it was not given.
Tokens getTokens(int64_t fallback);
/// The same, but a `--size-hint` comes before `fallback`.
Tokens getUsualTokens(const Plan &plan, int64_t fallback);

/// Tells the user, on standard error.
void note(const std::string &message);
/// Names each op that made an argument's `?` static.
void warnOfPinnedSizes(const Plan &plan);

} // namespace gradfuse::cli
