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
  std::array<Operand, 6> matrices{};

  static int64_t left(int64_t score) { return 2 * score; }
  static int64_t right(int64_t score) { return 2 * score + 1; }
  int64_t value(int64_t output) const { return 2 * scores + output; }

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
  if (chain.type > DType::F16 || chain.scores < 1 || chain.scores > 2 ||
      chain.outputs < 1 || chain.outputs > 2 || chain.m < 0 || chain.n < 0 ||
      !call.body.start || !call.body.weigh || !call.body.finish)
    return std::nullopt;
  chain.before = std::clamp(words.next(), -chain.n, chain.m);
  chain.after = std::clamp(words.next(), -chain.m, chain.n);
  for (Operand &matrix :
       std::span(chain.matrices).first(chain.value(chain.outputs))) {
    matrix = {reinterpret_cast<const char *>(words.next()), words.next(),
              words.next()};
    if (matrix.width < 1 || matrix.width > kMaxWidth)
      return std::nullopt;
  }
  if (words.isOverrun())
    return std::nullopt;
  return chain;
}

/// A task's memory. Its parts lie end to end, to spread over the cache's sets.
struct Scratch {
  using Pair = std::array<float *, 2>;
  struct Strip {
    Pair left{}, sums{};
    float *stats = nullptr;
  };

  Scratch(const Chain &chain, void *memory) {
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
  }

  std::array<Strip, kMaxStrips> strips;
  Pair scores{}, weights{}, right{}, value{};
  int64_t bytes = 0;
};

class TaskRunner {
public:
  TaskRunner(const Chain &chain, const Routines &routines, int64_t batch,
             Range rows, void *memory)
      : chain(chain), routines(routines),
        method(routines[static_cast<size_t>(chain.type)]),
        body(chain.call.body), arguments(chain.call.arguments.data()),
        batch(batch), rows(rows), strips(ceilDiv(rows.size(), kStripColumns)),
        scratch(chain, memory) {}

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
  const void *const *listRows(int64_t matrix, Range range);
  /// `a` has `count` packed rows, and `b` and `acc` are strips.
  void multiply(const float *a, int64_t count, const float *b, int64_t length,
                float *acc, bool adds) const;

  void packTile(Range tile);
  void visit(int64_t strip, Range tile, Range columns);
  void runRepeat();
  void finish(int64_t strip);

  const Chain &chain;
  const Routines &routines;
  const Method &method;
  const Body &body;
  const Word *arguments;
  const int64_t batch;
  const Range rows;
  const int64_t strips;
  const Scratch scratch;
  int64_t repeat = 0;
  std::array<int64_t, 6> starts{};
  std::array<const void *, kMaxWidth + kStripColumns> list{};
};

const void *const *TaskRunner::listRows(const void *first, int64_t count,
                                        int64_t rowBytes) {
  for (int64_t i = 0; i < count; ++i)
    list[i] = static_cast<const char *>(first) + i * rowBytes;
  std::fill_n(list.begin() + count, kStripColumns, kZeros);
  return list.data();
}

const void *const *TaskRunner::listRows(int64_t matrix, Range range) {
  const Operand &operand = chain.matrices[matrix];
  const int64_t bytes = byteWidth(chain.type);
  const int64_t first = starts[matrix] + range.begin * operand.rowStride;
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

void TaskRunner::packTile(Range tile) {
  for (int64_t t = 0; t < chain.scores; ++t)
    method.packA[1](listRows(Chain::right(t), tile), tile.size(),
                    widthOf(Chain::right(t)), scratch.right[t],
                    kPackedRowStride);
  for (int64_t u = 0; u < chain.outputs; ++u)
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
  for (int64_t u = 0; u < chain.outputs; ++u) {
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
  body.start(arguments, batch, repeat, starts.data());
  for (int64_t strip = 0; strip < strips; ++strip)
    for (int64_t t = 0; t < chain.scores; ++t)
      method.packB[1](listRows(Chain::left(t), rowsOf(strip)), kStripColumns,
                      widthOf(Chain::left(t)), scratch.strips[strip].left[t],
                      kStripColumns);

  const Range band = chain.columnsOf(rows);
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

void TaskRunner::run() {
  for (const Scratch::Strip &strip : std::span(scratch.strips).first(strips)) {
    for (int64_t u = 0; u < chain.outputs; ++u)
      std::fill_n(strip.sums[u], widthOf(chain.value(u)) * kStripColumns, 0.0F);
    std::fill_n(strip.stats, kStripColumns,
                std::numeric_limits<float>::lowest());
    std::fill_n(strip.stats + kStripColumns, kStripColumns, 0.0F);
  }
  for (; repeat < chain.repeats && chain.n > 0; ++repeat)
    runRepeat();
  for (int64_t strip = 0; strip < strips; ++strip)
    finish(strip);
}

} // namespace

Result<void> runChain(const KernelCall &call, const Routines &routines,
                      Workers &workers) {
  const std::optional<Chain> chain = readChain(call);
  if (!chain)
    return malformedKernel();
  const int64_t strips = chain->batches * ceilDiv(chain->m, kStripColumns);
  const int64_t step =
      kStripColumns *
      std::clamp<int64_t>(strips / (kTasksPerThread * workers.size()), 1,
                          kMaxStrips);
  const int64_t blocks = ceilDiv(chain->m, step);
  // With the long rows of a causal mask first, the threads end together.
  const bool goesUp = chain->columnsOf({0, 1}).size() <
                      chain->columnsOf({chain->m - 1, chain->m}).size();
  return workers.run(
      chain->batches * blocks, Scratch(*chain, nullptr).bytes,
      [&](int64_t number, void *memory) {
        const int64_t block = number % blocks;
        const int64_t first = (goesUp ? blocks - 1 - block : block) * step;
        TaskRunner(*chain, routines, number / blocks,
                   {first, std::min(first + step, chain->m)}, memory)
            .run();
      });
}

} // namespace gradfuse::cpu
