// The flags that gradfuse-compile and gradfuse-run share.
#pragma once

#include "gradfuse/Compiler.h"
#include "tools/cli/Tokens.h"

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
/// The program flags on the command line, such as "--strict".
std::vector<std::string> getGivenProgramFlags();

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
