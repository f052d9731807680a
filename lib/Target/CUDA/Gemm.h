// Tiles and kernel templates for GEMMs.
//
// A GEMM computes, for each group g and each of its P parts p,
//
//     acc[p][m, n] = sum over terms t and k of A_t[m, k] * B_t,p[k, n]
//
// and hands the accumulators to a `Body` that knows nothing of threads or
// fragments:
//
//     struct Body {
//       // Only if they are dynamic.
//       int groups() const;
//       int columns() const;
//       // Where group g starts, for g in [0, groups]. Valid, or else all
//       // kPoisoned, which makes every group empty and every sum NaN.
//       int offset(int group) const;
//       // For a gathered operand: the stored row that stands at `row`, or
//       // kDropped for zeros. Called only with rows inside a group.
//       int gatherA(int term, int row) const;
//       int gatherB(int term, int row) const;
//       // For a decoded operand, and a run of as many columns as fill 16
//       bytes.
//       // `fetch` loads what it can ahead of time. `decode` computes the first
//       // `count` elements, or all if there are fewer.
//       void fetch(int term, int piece, int group, unsigned row, unsigned run,
//                  unsigned *words) const;
//       void decode(int term, int piece, int group, unsigned row, unsigned run,
//                   int count, const unsigned *words, float *values) const;
//       // Reductions along a row of one tile. Starts as their identity.
//       struct Partials { void mergeLane(unsigned mask, int laneXor); };
//       // Optional, if `reducesRows`: a first pass over a tile's row. Its
//       // merged result is the member `maximum` of the Partials that
//       // `epilogue` and `finishRow` then get for that row.
//       void maximum(int group, int row, int column,
//                    const float (&acc)[P][lanes], gf::Max &) const;
//       // Once for each run of `lanes` columns, all of them in bounds.
//       void epilogue(int group, int row, int column,
//                     const float (&acc)[P][lanes], Partials &) const;
//       // If `reducesRows`: once for each row of each tile, after merging.
//       void finishRow(int row, int columnTile, const Partials &) const;
//       // Optional: asks L2 for what `epilogue` will load there, with
//       // `gf::prefetchToL2`. Called early, for some of the runs.
//       void prefetch(int group, int row, int column) const;
//     };
//
// On sm_90a a Body can instead run on the accumulators in registers, if TMA can
// make its accesses to tiles. It then has these in place of `epilogue`,
// `maximum` and `prefetch`:
//
//       // Loads what belongs to a row, before the main loop. Gives
//       // `gf::rowBody(epilogue)` or `gf::rowBody(epilogue, maximum)`.
//       auto atRow(int group, int row) const;
//       // If there are `columnValues`: loads their bits, likewise.
//       void atColumn(int group, int column, unsigned *values) const;
//       // For two columns, which may lie past the end, with their values in
//       // `across`. `in` and `out` are the words of sm90/gemm_boxes.cuh. Each
//       // reducer gets two terms.
//       epilogue(int column, const unsigned (*across)[2],
//                const float (&acc)[P][2], const Partials &,
//                const unsigned *in, unsigned *out, float (*terms)[2]);
//       maximum(int column, const unsigned (*across)[2],
//               const float (&acc)[P][2], float (*terms)[2]);
//       // In Partials: calls `gf::addFirst` for each reducer.
//       void add(const auto &terms, int count);
//
// When M is ragged, the rows past the last offset get zero accumulators and the
// group kDropped (or NaN and kPoisoned). When K is ragged, `row` counts within
// the group's own [M, N] result, and an empty group gets zero accumulators.
#pragma once

#include "lib/Target/CUDA/KernelTemplate.h"
#include "lib/Target/CUDA/Mechanisms.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string_view>

namespace gradfuse::cuda {

enum class Ragged : uint8_t { None, M, K };

/// A matrix as it is stored: rows of contiguous elements.
struct MatrixOperand {
  plan::View view;         ///< The start of a 16-byte aligned tensor.
  int64_t offset = 0;      ///< From there to the matrix, in elements.
  int64_t rowStride = 0;   ///< In elements.
  int64_t groupStride = 0; ///< For B when M is ragged.
  bool kContiguous = true; ///< Otherwise a stored row holds one k.
  /// Stored rows are picked by the Body. Only the token axis is gathered: A's
  /// M, or the K of either operand.
  bool gathered = false;
  /// The Body computes this B, from so many words for each run of columns.
  bool decoded = false;
  int fetchedWords = 0;

  struct Layout {
    plan::SizeExpr offset, rowStride, groupStride;
  };
  /// If set, the numbers above only say what divides these.
  std::optional<Layout> dynamic = {};
};

struct GemmTerm {
  plan::SizeExpr k;
  MatrixOperand a;
  /// One for each part, or one for all if interleaved. They are laid out alike.
  std::vector<MatrixOperand> b;
};

/// A matrix that an epilogue reads or writes at its own row and column.
struct BoxedTensor {
  enum class Access : uint8_t { Load, Store, Add };

  Access access = Access::Load;
  plan::View view;
  DType type = DType::BF16;
  /// In elements. A group has a stride only if K is ragged.
  int64_t offset = 0, rowStride = 0, groupStride = 0;
  int columnStride = 1;

  /// Those that two of the GEMM's columns take: 1 or 2.
  int words() const {
    return columnStride * static_cast<int>(byteWidth(type)) / 2;
  }
};

/// A Body that can run on accumulators in registers.
struct RegisterBody {
  /// The inputs' words, and the outputs', follow this order.
  std::vector<BoxedTensor> tensors;
  int reducers = 0;
  bool takesMaximum = false;
  /// Loaded for each column. The first `maximumValues` are for the maximum.
  int columnValues = 0, maximumValues = 0;
  bool isShort = true; ///< It is worth repeating for each of a tile's boxes.
};

struct GemmProblem {
  DType type = DType::BF16; ///< Of the operands; accumulators are f32.
  Ragged ragged = Ragged::None;
  int64_t groups = 1;
  plan::SizeExpr m;
  int64_t n = 0; ///< The columns of one part. At least 1.
  int parts = 1; ///< 1 or 2.
  /// Part p's column n is B's column `n * parts + p`.
  bool interleaved = false;
  std::vector<GemmTerm> terms; ///< Just one when K is ragged.
  int lanes = 1;               ///< 1, 2, 4 or 8; it divides `n`.
  bool reducesRows = false;
  /// What the epilogue loads and stores for each (row, column), in bytes.
  int epilogueBytes = 0;
  int epilogueOps = 0; ///< Of the graph, beside the GEMMs.
  std::optional<RegisterBody> registerBody;
  /// M and the total K, with a usual token count for their symbols.
  int64_t typicalM = 0, typicalK = 0;
  /// The groups are equally long, and cover every row.
  bool even = false;
  /// If set, `groups` or `n` is only a usual value.
  std::optional<plan::SizeExpr> dynamicGroups = {}, dynamicN = {};

  bool decodes() const {
    return std::ranges::any_of(
        terms, [](const GemmTerm &term) { return term.b.front().decoded; });
  }
  plan::SizeExpr countGroups() const { return dynamicGroups.value_or(groups); }
  plan::SizeExpr countColumns() const { return dynamicN.value_or(n); }
};

enum class MatmulMode : uint8_t { Auto, TensorCore, Scalar };

struct TileChoice {
  std::string name;    ///< Empty if the options cannot be met; `note` says why.
  int64_t columns = 0; ///< Of one part, in one tile.
  /// Into how many runs a dense GEMM's K is best split, to fill the GPU.
  int splitsOfK = 1;
  std::string note; ///< For `--explain`, with the reason for any fallback.
};

struct GemmOptions {
  std::string target = "sm_80";
  MatmulMode mode = MatmulMode::Auto;
  bool tf32 = false;
  /// A tile's name, to be used for every GEMM that it can serve.
  std::string forcedTile;
  Mechanisms mechanisms = {};
  /// If set, picks among `rankTiles`' choices in place of the model.
  std::function<size_t(const GemmProblem &, std::span<const TileChoice>)> pick;
};

/// Looks at no operand's `view`, so it can run before memory is planned.
TileChoice chooseTile(const GemmProblem &problem, const GemmOptions &options);

/// Every tile that the options allow and that can serve `problem`, with the
/// one that `chooseTile` would pick first. Ignores `forcedTile`.
std::vector<TileChoice> rankTiles(const GemmProblem &problem,
                                  const GemmOptions &options);

/// The names of all the tiles that `target` can run.
std::vector<std::string> listTiles(std::string_view target);

struct GemmTemplate : KernelTemplate {
  /// Set if it calls `problem.registerBody`: the call that runs an ordinary
  /// Body in its place, with the same parameters and launch.
  std::string stagedCall;
  bool usesTma = false;
  /// Why it does not call `problem.registerBody`, or what that costs.
  std::string note;
};

/// Whether `tile` is one of those that can call a `RegisterBody`.
bool takesRegisterBody(std::string_view tile, std::string_view target);

/// Nothing if `tile` cannot serve `problem`.
std::optional<GemmTemplate>
buildGemmTemplate(const GemmProblem &problem, std::string_view tile,
                  std::string_view target, const Mechanisms &mechanisms = {});

} // namespace gradfuse::cuda
