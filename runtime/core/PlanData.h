// What the compiler hands to the runtime: plain data, with no MLIR in it.
#pragma once

#include "gradfuse/DType.h"
#include "gradfuse/Plan.h"
#include "runtime/core/Dim.h"
#include "runtime/core/SizeExpr.h"

#include <string>
#include <variant>
#include <vector>

namespace gradfuse::plan {

using Role = TensorRole;

/// One of the caller's tensors. Kernels see it dense and 16-byte aligned.
struct TensorSpec {
  std::string name; ///< With its "grad." prefix, if it has one.
  Role role = Role::Input;
  DType type = DType::F32;
  std::vector<Dim> shape;
  /// For a result: the input whose memory it takes over, or -1.
  int overwrites = -1;
  /// For a gradient: backward adds to what the tensor holds.
  bool accumulates = false;
  /// For a cotangent: the only one, a scalar, which is 1 if not given.
  bool defaultsToOne = false;
  /// For messages, by axis. Either may be short or hold empty strings. The
  /// first has the op that made a `?` static, and the second the op that ties a
  /// `?` to another size, as "gf.add at file:line:column".
  std::vector<std::string> pinnedBy = {}, tiedBy = {};
};

enum class Storage : uint8_t { Caller, Saved, Workspace, Constant };

/// A block of device memory. A workspace buffer serves one phase, and holds
/// several values in turn. The runtime places buffers at multiples of 256.
struct Buffer {
  Storage storage = Storage::Workspace;
  SizeExpr bytes;
  int tensor = -1;      ///< For `Caller`: its place in `PlanData::tensors`.
  std::string contents; ///< For `Constant`.
  std::string label;    ///< For `Saved`: the value's type and source line.
};

struct View {
  int buffer = -1;
  SizeExpr byteOffset;
};

/// A `CUtensorMap` for tiled copies, innermost dimension first. Reads out of
/// bounds give zeros. A dimension of 0 is encoded as 1 and must not be read.
struct TensorMap {
  View base;
  DType type = DType::BF16;
  std::vector<SizeExpr> dims;
  std::vector<SizeExpr> byteStrides; ///< Of every dimension but the first.
  std::vector<int> box;
  int swizzleBytes = 0; ///< 0, 32, 64 or 128.
};

/// The call's `gf::Status`, as device/common/status.cuh declares it.
struct StatusArgument {};

/// One kernel parameter: a pointer, a `long long` or a descriptor.
using Argument = std::variant<View, SizeExpr, TensorMap, StatusArgument>;

struct Kernel {
  std::string name; ///< The `extern "C"` entry.
  std::string
      source; ///< CUDA C++ on runtime/cuda/device, or LLVM bitcode for cpu.
  std::string cubin; ///< Empty unless the plan carries its binaries.
  /// A variant that needs fewer registers, with the same entry, parameters and
  /// launch, or empty. The JIT tries it when `source` spills.
  std::string leanSource = {};
};

/// A file of runtime/cuda/device, as it was when the plan was made.
struct Header {
  std::string name, text;
};

/// What a launch costs and where it came from, for reports.
struct LaunchInfo {
  SizeExpr bytesRead, bytesWritten, matmulFlops;
  std::vector<std::string> sources; ///< "file:line:column gf.op", as written.
  std::vector<std::string> notes;   ///< Tile choice, and fusions refused.
};

/// A one-dimensional launch. It is skipped when `blocks` is 0.
struct Launch {
  int kernel = -1;
  SizeExpr blocks;
  int threads = 0;
  int sharedBytes = 0; ///< Dynamic shared memory.
  /// The kernel strides over `blocks` work items, so the runtime launches at
  /// most this many blocks on each multiprocessor. 0 launches them all.
  int persistentBlocksPerSm = 0;
  /// The blocks of one cluster, along x. `blocks` is a multiple of it.
  int clusterBlocks = 1;
  /// It may start before the kernel ahead of it has ended, so its kernel runs
  /// `griddepcontrol.wait` before it touches global memory.
  bool dependent = false;
  std::vector<Argument> arguments;
  std::vector<int> reads, writes; ///< Buffers.
  /// The gradients, as places in `PlanData::tensors`, that need this launch.
  std::vector<int> feeds;
  LaunchInfo info;
};

/// Runs `body` for each chunk of `rows`, with two symbols set to the chunk's
/// first row and its number of rows.
struct Repeat {
  SizeExpr rows;
  int64_t chunkRows = 0;
  int beginSymbol = -1, countSymbol = -1;
  std::vector<Launch> body;
};

using Command = std::variant<Launch, Repeat>;

struct Phase {
  std::vector<int> workspace; ///< Buffers.
  std::vector<Command> commands;
};

/// A size that must not be negative, since an op needs an axis to be so long.
struct Surplus {
  Dim size;
  std::string op; ///< "gf.slice at file:line:column".
};

struct PlanData {
  std::string name;   ///< The entry function's.
  std::string target; ///< "sm_80", "sm_90a", ...
  /// Those that the inputs bind, then those of `Repeat` commands. Each of the
  /// former stands alone, as `factor * symbol + constant`, on an input's axis.
  std::vector<std::string> symbols;
  /// The value that the cost models assumed for each symbol. May be short.
  std::vector<int64_t> hints = {};
  std::vector<TensorSpec> tensors;
  std::vector<Buffer> buffers;
  std::vector<Kernel> kernels;
  /// What each check of device data demands, by the number that it records.
  std::vector<std::string> checks;
  Phase forward, backward;
  /// Sizes of values inside the program. Like the dynamic ones of `tensors`,
  /// each must come out in [0, 2^31).
  std::vector<Dim> innerDims;
  std::vector<Surplus> surpluses = {};
  /// What the kernels include, so that a stored plan outlives changes to
  /// runtime/cuda/device. `makePlan` fills it in.
  std::vector<Header> headers;
};

} // namespace gradfuse::plan
