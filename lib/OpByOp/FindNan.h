// Names the op that a NaN comes from.
//
// The call runs again op by op, and each value leaves a note of which of its
// elements are not finite. The NaN is then followed back, element by element,
// to the op that made it, and from there along any infinity that it was made
// of. So a NaN or an infinity that reaches no output is never blamed. A second
// run, which stops at those ops, gives their operands' values.
#pragma once

#include "gradfuse/Device.h"
#include "lib/Driver/CompileHooks.h"

#include <string>
#include <vector>

namespace gradfuse {

struct NanReport {
  struct Remark {
    /// It starts with the place, if there is one.
    std::string text;
    std::string file = {};
    unsigned line = 0;
  };

  /// The cause comes first. There are none if no output holds a NaN.
  std::vector<Remark> remarks;
  /// Op by op there is no NaN, so the compiled program is at fault.
  bool isOurs = false;
};

struct NanSearch {
  /// What the call read, and some of what it gave: dense, and on the host.
  NamedTensors inputs, outputs;
  /// An op with more elements is compiled, which takes about as long as
  /// interpreting so many.
  int64_t maxInterpreted = 1 << 17;
};

/// `source` and `options` are those of the call's program. A stored plan has no
/// ops, so only its inputs can be named. `cpu` does the work, whichever device
/// made the call.
Result<NanReport> findNan(const Source &source, const CompileOptions &options,
                          const Device &cpu, const NanSearch &search);

} // namespace gradfuse
