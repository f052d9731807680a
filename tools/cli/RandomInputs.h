#pragma once

#include "gradfuse/Plan.h"
#include "lib/Driver/CompileHooks.h"
#include "lib/Report/Tokens.h"

#include <cstdint>

namespace gradfuse::cli {

struct RandomOptions {
  std::string entry;
  /// The value of each symbol that `given` leaves open.
  Tokens tokens;
  uint64_t seed = 0;
  /// Draw no cotangent that defaults to 1.
  bool keepsDefaults = false;
};

/// `given`, and seeded random host tensors for whatever else a step of `plan`
/// reads. Integers are valid for the ops of `source` that take them; it is an
/// error if those ops do not say what is valid.
Result<NamedTensors> completeAtRandom(NamedTensors given, const Plan &plan,
                                      const Source &source,
                                      const RandomOptions &options);

} // namespace gradfuse::cli
