// Attention and each half of its backward: `gfk.chain`. A task has a few strips
// of 64 rows, and every tile is transposed, so that a row is a lane:
//
//   for each repeat                     pack the strips of `left`
//     for each tile of columns          pack that much of `right` and `value`
//       for each strip that it meets    scores  = right x left^T
//                                       weights = weigh(scores)
//                                       sums   += value^T x weights
//
// A softmax then never reduces across lanes, and the weights come out as the
// second product reads them. What a strip computes does not depend on its task,
// so any number of threads gives the same bits.
//
// A crosswise output sums `weights x value` over the strips, in their order. If
// there are batches enough, one task does all of a batch. Otherwise tasks of
// their own take some columns each and compute the weights again, to the same
// bits.
#include "gradfuse/DType.h"
#include "runtime/cpu/templates/Templates.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

namespace gradfuse::cpu {
namespace {

constexpr int64_t kTileColumns = 96;
constexpr int64_t kMaxWidth = kRunWords;
/// More strips share the packing of a tile, until they outgrow the cache.
constexpr int64_t kMaxStrips = 4;
constexpr int64_t kTasksPerThread = 4;
constexpr int64_t kCrosswiseTaskColumns = 4 * kTileColumns;
/// The most that a thread holds of crosswise sums.
constexpr int64_t kMaxCrosswiseBytes = 16 << 20;
static_assert(kTileColumns % kTileRows == 0 &&
              kTileColumns % kPackingUnit == 0);

alignas(kCacheLineBytes) constexpr float kZeros[kMaxWidth] = {};

struct Operand {
  const char *data = nullptr;
  int64_t rowStride = 0, width = 0;
};

struct Chain {
  KernelCall call;
  DType type = DType::F32;
  int64_t scores = 0, outputs = 0;
  int64_t batches = 0, repeats = 0, m = 0, n = 0, before = 0, after = 0;
  std::array<Operand, 7> matrices{};
  /// It is not among the `outputs`, and its value comes after theirs.
  bool hasCrosswise = false;

  static int64_t left(int64_t score) { return 2 * score; }
  static int64_t right(int64_t score) { return 2 * score + 1; }
  int64_t value(int64_t output) const { return 2 * scores + output; }

  /// A crosswise output's width, in strips.
  int64_t countPanels() const {
    return hasCrosswise ? ceilDiv(matrices[value(outputs)].width, kStripColumns)
                        : 0;
  }

  /// The band's columns for `rows`, in whole pairs, since a word may hold two.
  Range columnsOf(Range rows) const {
    return {std::clamp<int64_t>((rows.begin - before) & -2, 0, n),
            std::clamp<int64_t>((rows.end + after + 1) & -2, 0, n)};
  }
};

std::optional<Chain> readChain(const KernelCall &call) {
  WordReader words{call.arguments};
  Chain chain{call, static_cast<DType>(words.next())};
  for (int64_t *field : {&chain.scores, &chain.outputs, &chain.batches,
                         &chain.repeats, &chain.m, &chain.n})
    *field = words.next();
  chain.hasCrosswise = chain.outputs > kCrosswiseOutput;
  chain.outputs -= chain.hasCrosswise;
  if (chain.type > DType::F16 || chain.scores < 1 || chain.scores > 2 ||
      chain.outputs < 1 || chain.outputs > 2 || chain.m < 0 || chain.n < 0 ||
      !call.body.start || !call.body.weigh || !call.body.finish)
    return std::nullopt;
  chain.before = std::clamp(words.next(), -chain.n, chain.m);
  chain.after = std::clamp(words.next(), -chain.m, chain.n);
  for (Operand &matrix :
       std::span(chain.matrices)
           .first(chain.value(chain.outputs) + chain.hasCrosswise)) {
    matrix = {reinterpret_cast<const char *>(words.next()), words.next(),
              words.next()};
    if (matrix.width < 1 || matrix.width > kMaxWidth)
      return std::nullopt;
  }
  if (words.isOverrun())
    return std::nullopt;
  return chain;
}

/// What a task computes of one batch.
struct Share {
  int64_t batch = 0;
  Range rows, repeats, columns;
  /// The outputs of its rows, and the crosswise one of its columns.
  bool sumsRows = true, sumsColumns = false;

  int64_t countCrosswiseRows() const {
    return sumsColumns ? repeats.size() * columns.size() : 0;
  }
};

/// A task's memory. Its parts lie end to end, to spread over the cache's sets.
struct Scratch {
  using Pair = std::array<float *, 2>;
  struct Strip {
    Pair left{}, sums{};
    float *stats = nullptr, *crosswiseValue = nullptr;
  };

  Scratch(const Chain &chain, const Share &share, void *memory) {
    const auto take = [&](int64_t rows, int64_t stride) {
      const uintptr_t address = reinterpret_cast<uintptr_t>(memory) + bytes;
      bytes += rows * stride * static_cast<int64_t>(sizeof(float));
      return reinterpret_cast<float *>(address);
    };
    const auto widthOf = [&](int64_t matrix) {
      return ceilDiv(chain.matrices[matrix].width, kPackingUnit) * kPackingUnit;
    };
    for (Strip &strip : strips) {
      for (int64_t t = 0; t < chain.scores; ++t)
        strip.left[t] = take(widthOf(Chain::left(t)), kStripColumns);
      for (int64_t u = 0; u < chain.outputs; ++u)
        strip.sums[u] = take(widthOf(chain.value(u)), kStripColumns);
      strip.stats = take(2, kStripColumns);
      strip.crosswiseValue =
          take(chain.countPanels() * kStripColumns, kStripColumns);
    }
    for (int64_t i = 0; i < 2; ++i) {
      scores[i] = take(kTileColumns, kStripColumns);
      weights[i] = chain.type == DType::F32
                       ? scores[i]
                       : take(kTileColumns, kStripColumns / 2);
    }
    for (int64_t t = 0; t < chain.scores; ++t)
      right[t] = take(kTileColumns, kPackedRowStride);
    for (int64_t u = 0; u < chain.outputs; ++u)
      value[u] = take(widthOf(chain.value(u)), kPackedRowStride);
    packedWeights =
        take(chain.hasCrosswise ? kTileColumns : 0, kPackedRowStride);
    crosswise =
        take(chain.countPanels() * share.countCrosswiseRows(), kStripColumns);
  }

  std::array<Strip, kMaxStrips> strips;
  Pair scores{}, weights{}, right{}, value{};
  float *packedWeights = nullptr;
  /// By repeat, then by panel, then by column.
  float *crosswise = nullptr;
  int64_t bytes = 0;
};

class TaskRunner {
public:
  TaskRunner(const Chain &chain, const Routines &routines, const Share &share,
             void *memory)
      : chain(chain), routines(routines),
        method(routines[static_cast<size_t>(chain.type)]),
        body(chain.call.body), arguments(chain.call.arguments.data()),
        share(share), batch(share.batch), scratch(chain, share, memory) {}

  void run();

private:
  Range rowsOf(int64_t strip) const {
    const int64_t first = rows.begin + strip * kStripColumns;
    return {first, std::min(first + kStripColumns, rows.end)};
  }
  int64_t widthOf(int64_t matrix) const { return chain.matrices[matrix].width; }

  /// Lists rows for packing, with enough rows of zeros after them.
  const void *const *listRows(const void *first, int64_t count,
                              int64_t rowBytes);
  const void *const *listRows(int64_t matrix, Range range, int64_t column = 0);
  /// `a` has `count` packed rows, and `b` and `acc` are strips.
  void multiply(const float *a, int64_t count, const float *b, int64_t length,
                float *acc, bool adds) const;

  float *findCrosswise(int64_t panel, int64_t column) const {
    const int64_t before =
        (repeat - share.repeats.begin) * chain.countPanels() + panel;
    return scratch.crosswise +
           (before * share.columns.size() + column - share.columns.begin) *
               kStripColumns;
  }

  void packStrip(int64_t strip);
  void packTile(Range tile);
  void addCrosswise(int64_t strip, Range columns);
  void visit(int64_t strip, Range tile, Range columns);
  void runRepeat();
  void finish(int64_t strip);
  void finishCrosswise();
  void runBlock();

  const Chain &chain;
  const Routines &routines;
  const Method &method;
  const Body &body;
  const Word *arguments;
  const Share &share;
  const int64_t batch;
  const Scratch scratch;
  /// The current block of the share's rows.
  Range rows;
  int64_t strips = 0, repeat = 0;
  std::array<int64_t, 7> starts{};
  std::array<const void *, kMaxWidth + kStripColumns> list{};
};

const void *const *TaskRunner::listRows(const void *first, int64_t count,
                                        int64_t rowBytes) {
  for (int64_t i = 0; i < count; ++i)
    list[i] = static_cast<const char *>(first) + i * rowBytes;
  std::fill_n(list.begin() + count, kStripColumns, kZeros);
  return list.data();
}

const void *const *TaskRunner::listRows(int64_t matrix, Range range,
                                        int64_t column) {
  const Operand &operand = chain.matrices[matrix];
  const int64_t bytes = byteWidth(chain.type);
  const int64_t first =
      starts[matrix] + range.begin * operand.rowStride + column;
  return listRows(operand.data + first * bytes, range.size(),
                  operand.rowStride * bytes);
}

void TaskRunner::multiply(const float *a, int64_t count, const float *b,
                          int64_t length, float *acc, bool adds) const {
  const int64_t words = ceilDiv(length, method.elementsInWord);
  for (int64_t row = 0; row < count; row += kTileRows)
    method.multiplyStrip[std::min(count - row, kTileRows) - 1](
        a + row * kPackedRowStride, b, words, acc + row * kStripColumns, adds);
}

void TaskRunner::packStrip(int64_t strip) {
  const Scratch::Strip &own = scratch.strips[strip];
  const Range range = rowsOf(strip);
  for (int64_t t = 0; t < chain.scores; ++t)
    method.packB[1](listRows(Chain::left(t), range), kStripColumns,
                    widthOf(Chain::left(t)), own.left[t], kStripColumns);
  const int64_t value = chain.value(chain.outputs);
  for (int64_t first = 0; share.sumsColumns && first < widthOf(value);
       first += kStripColumns) {
    float *panel = own.crosswiseValue + first * kStripColumns;
    const int64_t width = std::min(kStripColumns, widthOf(value) - first);
    // What lies past the width is never used, but could be slow to multiply.
    if (width < kStripColumns)
      std::fill_n(panel, kStripColumns * kStripColumns, 0.0F);
    method.packB[0](listRows(value, range, first), range.size(), width, panel,
                    kStripColumns);
  }
}

void TaskRunner::addCrosswise(int64_t strip, Range columns) {
  const int64_t count = columns.size(), length = rowsOf(strip).size();
  method.packA[1](listRows(scratch.weights[1], count,
                           kStripColumns * byteWidth(chain.type)),
                  count, length, scratch.packedWeights, kPackedRowStride);
  for (int64_t panel = 0; panel < chain.countPanels(); ++panel)
    multiply(scratch.packedWeights, count,
             scratch.strips[strip].crosswiseValue +
                 panel * kStripColumns * kStripColumns,
             length, findCrosswise(panel, columns.begin), /*adds=*/true);
}

void TaskRunner::packTile(Range tile) {
  for (int64_t t = 0; t < chain.scores; ++t)
    method.packA[1](listRows(Chain::right(t), tile), tile.size(),
                    widthOf(Chain::right(t)), scratch.right[t],
                    kPackedRowStride);
  for (int64_t u = 0; share.sumsRows && u < chain.outputs; ++u)
    method.packA[0](listRows(chain.value(u), tile), tile.size(),
                    widthOf(chain.value(u)), scratch.value[u],
                    kPackedRowStride);
}

void TaskRunner::visit(int64_t strip, Range tile, Range columns) {
  const Scratch::Strip &own = scratch.strips[strip];
  const int64_t skipped = columns.begin - tile.begin, count = columns.size();
  for (int64_t t = 0; t < chain.scores; ++t)
    multiply(scratch.right[t] + skipped * kPackedRowStride, count, own.left[t],
             widthOf(Chain::left(t)), scratch.scores[t], /*adds=*/false);
  body.weigh(arguments, batch, repeat, rowsOf(strip).begin, columns.begin,
             columns.end, scratch.scores[0], scratch.scores[1],
             scratch.weights[0], scratch.weights[1], own.stats, own.sums[0]);
  if (share.sumsColumns)
    addCrosswise(strip, columns);
  for (int64_t u = 0; share.sumsRows && u < chain.outputs; ++u) {
    if (chain.type != DType::F32)
      method.packB[0](listRows(scratch.weights[u], count,
                               kStripColumns * byteWidth(chain.type)),
                      count, kStripColumns, scratch.scores[u], kStripColumns);
    multiply(scratch.value[u] + skipped / method.elementsInWord,
             widthOf(chain.value(u)), scratch.scores[u], count, own.sums[u],
             /*adds=*/true);
  }
}

void TaskRunner::runRepeat() {
  const Range band = chain.columnsOf(rows).within(share.columns);
  if (band.size() <= 0)
    return;
  body.start(arguments, batch, repeat, starts.data());
  for (int64_t strip = 0; strip < strips; ++strip)
    packStrip(strip);

  for (int64_t first = band.begin / kTileColumns * kTileColumns;
       first < band.end; first += kTileColumns) {
    const Range tile = band.within({first, first + kTileColumns});
    bool isPacked = false;
    for (int64_t strip = 0; strip < strips; ++strip) {
      const Range own = rowsOf(strip);
      const Range columns = chain.columnsOf(own).within(tile);
      if (columns.size() <= 0 ||
          (body.live && !body.live(arguments, batch, repeat, own.begin,
                                   columns.begin, columns.end)))
        continue;
      if (!std::exchange(isPacked, true))
        packTile(tile);
      visit(strip, tile, columns);
    }
  }
}

void TaskRunner::finish(int64_t strip) {
  const Method::Pack transpose =
      routines[static_cast<size_t>(DType::F32)].packB[1];
  const Scratch::Strip &own = scratch.strips[strip];
  const auto [begin, end] = rowsOf(strip);
  for (int64_t u = 0; u < chain.outputs; ++u) {
    const int64_t width = widthOf(chain.value(u));
    transpose(listRows(own.sums[u], width, kStripColumns * sizeof(float)),
              width, end - begin, scratch.right[0], kPackedRowStride);
    body.finish(arguments, batch, u, begin, end, kPackedRowStride,
                scratch.right[0], own.stats);
  }
}

void TaskRunner::finishCrosswise() {
  for (repeat = share.repeats.begin; repeat < share.repeats.end; ++repeat) {
    for (int64_t first = share.columns.begin; first < share.columns.end;
         first += kTileColumns) {
      const int64_t end = std::min(first + kTileColumns, share.columns.end);
      for (int64_t column = first; column < end; ++column)
        for (int64_t panel = 0; panel < chain.countPanels(); ++panel)
          std::copy_n(findCrosswise(panel, column), kStripColumns,
                      scratch.packedWeights +
                          (column - first) * kPackedRowStride +
                          panel * kStripColumns);
      body.finish(arguments, batch, kCrosswiseOutput + repeat, first, end,
                  kPackedRowStride, scratch.packedWeights, nullptr);
    }
  }
}

void TaskRunner::runBlock() {
  strips = ceilDiv(rows.size(), kStripColumns);
  for (const Scratch::Strip &strip : std::span(scratch.strips).first(strips)) {
    for (int64_t u = 0; u < chain.outputs; ++u)
      std::fill_n(strip.sums[u], widthOf(chain.value(u)) * kStripColumns, 0.0F);
    std::fill_n(strip.stats, kStripColumns,
                std::numeric_limits<float>::lowest());
    std::fill_n(strip.stats + kStripColumns, kStripColumns, 0.0F);
  }
  for (repeat = share.repeats.begin; repeat < share.repeats.end; ++repeat)
    runRepeat();
  for (int64_t strip = 0; share.sumsRows && strip < strips; ++strip)
    finish(strip);
}

void TaskRunner::run() {
  std::fill_n(scratch.crosswise,
              chain.countPanels() * share.countCrosswiseRows() * kStripColumns,
              0.0F);
  constexpr int64_t kBlockRows = kMaxStrips * kStripColumns;
  for (int64_t first = share.rows.begin; first < share.rows.end;
       first += kBlockRows) {
    rows = share.rows.within({first, first + kBlockRows});
    runBlock();
  }
  if (share.sumsColumns)
    finishCrosswise();
}

/// The first share must need the most memory.
Result<void> runShares(const Chain &chain, const Routines &routines,
                       Workers &workers, int64_t count, const auto &findShare) {
  if (count <= 0)
    return {};
  return workers.run(count, Scratch(chain, findShare(0), nullptr).bytes,
                     [&](int64_t number, void *memory) {
                       const Share share = findShare(number);
                       TaskRunner(chain, routines, share, memory).run();
                     });
}

/// Whole batches take five GEMMs, and smaller tasks seven.
bool takesWholeBatches(const Chain &chain, int64_t threads) {
  constexpr int64_t kRowBytes = kStripColumns * sizeof(float);
  return chain.hasCrosswise &&
         5 * ceilDiv(chain.batches, threads) * threads <= 7 * chain.batches &&
         chain.countPanels() * chain.repeats * chain.n <=
             kMaxCrosswiseBytes / kRowBytes;
}

} // namespace

Result<void> runChain(const KernelCall &call, const Routines &routines,
                      Workers &workers) {
  const std::optional<Chain> chain = readChain(call);
  if (!chain)
    return malformedKernel();
  const Range rows{0, chain->m}, repeats{0, chain->repeats},
      columns{0, chain->n};
  if (takesWholeBatches(*chain, workers.size()))
    return runShares(*chain, routines, workers, chain->batches,
                     [&](int64_t batch) {
                       return Share{batch,
                                    rows,
                                    repeats,
                                    columns,
                                    /*sumsRows=*/true,
                                    /*sumsColumns=*/true};
                     });

  const int64_t pieces =
      chain->hasCrosswise ? ceilDiv(chain->n, kCrosswiseTaskColumns) : 0;
  const auto findColumns = [&](int64_t number) {
    const int64_t first = number % pieces * kCrosswiseTaskColumns,
                  pair = number / pieces;
    const int64_t repeat = pair % chain->repeats;
    return Share{pair / chain->repeats,
                 rows,
                 {repeat, repeat + 1},
                 columns.within({first, first + kCrosswiseTaskColumns}),
                 /*sumsRows=*/false,
                 /*sumsColumns=*/true};
  };
  GRADFUSE_TRY(runShares(*chain, routines, workers,
                         chain->batches * chain->repeats * pieces,
                         findColumns));

  const int64_t strips = chain->batches * ceilDiv(chain->m, kStripColumns);
  const int64_t step =
      kStripColumns *
      std::clamp<int64_t>(strips / (kTasksPerThread * workers.size()), 1,
                          kMaxStrips);
  const int64_t blocks = ceilDiv(chain->m, step);
  // With the long rows of a causal mask first, the threads end together.
  const bool goesUp = chain->columnsOf({0, 1}).size() <
                      chain->columnsOf({chain->m - 1, chain->m}).size();
  return runShares(
      *chain, routines, workers, chain->batches * blocks, [&](int64_t number) {
        const int64_t block = number % blocks;
        const int64_t first = (goesUp ? blocks - 1 - block : block) * step;
        return Share{number / blocks, rows.within({first, first + step}),
                     repeats, columns};
      });
}

} // namespace gradfuse::cpu
