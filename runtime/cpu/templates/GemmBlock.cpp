// One block of a GEMM, as Gemm.h describes it.
#include "runtime/cpu/templates/Gemm.h"

#include <algorithm>
#include <limits>

namespace gradfuse::cpu {
namespace {

constexpr int64_t kMaxRows = std::max(kBlockRows, 2 * kRunWords) + kPackingUnit;
constexpr int64_t kMaxFetches = kRunWords / kStepsPerFetch;

/// A run of one strip, with room to pad each row to whole cache lines.
constexpr int64_t kDecodedBytes = kRunWords * kStripColumns * sizeof(float);

/// What a dropped row is read from.
alignas(kCacheLineBytes) constexpr float kZeros[kMaxRows] = {};

/// A rectangle of an operand, as it lies in memory.
struct Patch {
  const void *rows[kMaxRows];
  int64_t count = 0, width = 0;
  int64_t firstRow = 0, firstColumn = 0;
};

/// Goes through the cache lines of some patches, a few at a time.
class LineCursor {
public:
  LineCursor() = default;
  /// The patches are of one size. `calls` of `take` will reach their end.
  LineCursor(std::span<const Patch> patches, int64_t elementBytes,
             int64_t calls)
      : patches(patches), rowBytes(patches.front().width * elementBytes),
        rowsInCall(ceilDiv(patches.front().count, calls)) {}

  /// Appends to `lines`, until it holds `most`.
  void take(const void **lines, int64_t &count, int64_t most) {
    for (const Patch &patch : patches) {
      for (int64_t i = row; i < std::min(row + rowsInCall, patch.count); ++i) {
        const auto begin = reinterpret_cast<uintptr_t>(patch.rows[i]);
        for (uintptr_t line = begin & -kCacheLineBytes;
             line < begin + rowBytes && count < most; line += kCacheLineBytes)
          lines[count++] = reinterpret_cast<const void *>(line);
      }
    }
    row += rowsInCall;
  }

private:
  std::span<const Patch> patches;
  int64_t rowBytes = 0, rowsInCall = 0, row = 0;
};

struct Scratch {
  alignas(
      kCacheLineBytes) float a[(kBlockRows + kPackingUnit) * kPackedRowStride];
  alignas(kCacheLineBytes) float b[kRunWords * kStripColumns];
  alignas(kCacheLineBytes) float acc[kBlockStripRows * kStripColumns];
  alignas(kCacheLineBytes) char decoded[kDecodedBytes];
  Patch nextA, nextB[2];
  const void *lines[kMaxFootprintLines + kMaxFetches + 1];
};

/// A run of K within one term.
struct Run {
  size_t term = 0;
  Range k;
};

class BlockRunner {
public:
  BlockRunner(const Gemm &gemm, const Block &block, Scratch &scratch)
      : gemm(gemm), method(*gemm.method), block(block), scratch(scratch),
        body(gemm.call.body), arguments(gemm.call.arguments.data()),
        elementBytes(byteWidth(gemm.type)),
        tiles(ceilDiv(block.rows.size(), kTileRows)) {}

  void run();

private:
  Range rangeOfK(size_t term) const {
    return gemm.raggedK ? block.alongK : Range{0, gemm.ks[term]};
  }
  /// Empty if nothing is left from there on.
  Run runFrom(size_t term, int64_t k) const;
  size_t matrixOfA(const Run &run) const {
    return run.term * (1 + gemm.separateParts());
  }
  std::span<Patch> patchesOfB() {
    return std::span(scratch.nextB).first(gemm.separateParts());
  }

  int64_t strideOfDecoded(const Patch &patch) const {
    return ceilDiv(patch.width * elementBytes, kCacheLineBytes) *
           kCacheLineBytes;
  }

  void locate(size_t number, int64_t group, Range k, Range other,
              Patch &patch) const;
  void locateA(const Run &run);
  void locateB(const Run &run, int64_t strip);
  void packA(const Run &run);
  void packB(const Run &run);
  void multiplyStrip(int64_t length, int64_t strip, bool isFirst, bool isLast);
  void finishWithout(float sum);

  const Gemm &gemm;
  const Method &method;
  const Block &block;
  Scratch &scratch;
  const Body &body;
  const Word *arguments;
  const int64_t elementBytes, tiles;
  LineCursor linesOfA, linesOfB;
};

Run BlockRunner::runFrom(size_t term, int64_t k) const {
  for (; term < gemm.ks.size(); ++term, k = 0) {
    const int64_t left = rangeOfK(term).end - k;
    if (left <= 0)
      continue;
    // Equal runs, so that the last is not a short one.
    const int64_t units =
        ceilDiv(ceilDiv(left, kPackingUnit), ceilDiv(left, gemm.longestRun()));
    return {term, {k, k + std::min(left, units * kPackingUnit)}};
  }
  return {};
}

void BlockRunner::locate(size_t number, int64_t group, Range k, Range other,
                         Patch &patch) const {
  const Matrix &matrix = gemm.matrices[number];
  const auto [rows, columns] =
      matrix.kContiguous ? std::pair(other, k) : std::pair(k, other);
  const char *first =
      matrix.data + elementBytes * (matrix.offset + group * matrix.groupStride +
                                    columns.begin);
  const int64_t rowBytes = matrix.rowStride * elementBytes;
  patch.count = rows.size();
  patch.width = columns.size();
  patch.firstRow = rows.begin;
  patch.firstColumn = columns.begin;
  if (matrix.source == RowSource::Decoded) {
    for (int64_t i = 0; i < patch.count; ++i)
      patch.rows[i] = scratch.decoded + i * strideOfDecoded(patch);
  } else if (matrix.source == RowSource::Gathered) {
    int32_t stored[kMaxRows];
    body.indices(arguments, kFirstGather + number, rows.begin, rows.end,
                 stored);
    for (int64_t i = 0; i < patch.count; ++i)
      patch.rows[i] = stored[i] < 0 ? static_cast<const void *>(kZeros)
                                    : first + stored[i] * rowBytes;
  } else {
    for (int64_t i = 0; i < patch.count; ++i)
      patch.rows[i] = first + (rows.begin + i) * rowBytes;
  }
  std::fill_n(patch.rows + patch.count, kPackingUnit, kZeros);
}

void BlockRunner::locateA(const Run &run) {
  locate(matrixOfA(run), 0, run.k, block.rows, scratch.nextA);
}

void BlockRunner::locateB(const Run &run, int64_t strip) {
  const int64_t width = kStripColumns / gemm.separateParts();
  const int64_t end = gemm.n * gemm.parts / gemm.separateParts();
  const Range columns{strip * width, std::min(end, (strip + 1) * width)};
  size_t number = matrixOfA(run);
  for (Patch &patch : patchesOfB())
    locate(++number, block.group, run.k, columns, patch);
}

void BlockRunner::packA(const Run &run) {
  const bool kContiguous = gemm.matrices[matrixOfA(run)].kContiguous;
  const Patch &patch = scratch.nextA;
  method.packA[kContiguous](patch.rows, patch.count, patch.width, scratch.a,
                            kPackedRowStride);
}

void BlockRunner::packB(const Run &run) {
  const bool kContiguous = gemm.matrices[matrixOfA(run) + 1].kContiguous;
  const Method::Pack pack = method.packB[kContiguous];
  const int64_t partColumns = kStripColumns / gemm.separateParts();
  const int64_t panel = method.panelColumns;
  const int64_t step = std::min(panel, partColumns);
  const int64_t columns =
      kContiguous ? scratch.nextB[0].count : scratch.nextB[0].width;
  // What lies past the last column is never used, but could be slow to
  // multiply.
  if (columns < partColumns) {
    const int64_t words = ceilDiv(run.k.size(), kPackingUnit) * kPackingUnit /
                          method.elementsInWord;
    for (int64_t first = 0; first < kStripColumns; first += panel)
      std::fill_n(scratch.b + first * kRunWords, words * panel, 0.0F);
  }
  int64_t partStart = 0;
  size_t number = matrixOfA(run);
  for (Patch &patch : patchesOfB()) {
    if (gemm.matrices[++number].source == RowSource::Decoded)
      body.decode(arguments, static_cast<int64_t>(number), block.group,
                  patch.firstRow, patch.firstRow + patch.count,
                  patch.firstColumn, patch.firstColumn + patch.width,
                  strideOfDecoded(patch), scratch.decoded);
    for (int64_t first = 0; first < columns; first += step) {
      const int64_t column = partStart + first;
      float *to =
          scratch.b + column / panel * panel * kRunWords + column % panel;
      const int64_t count = std::min(step, columns - first);
      if (kContiguous) {
        pack(patch.rows + first, count, patch.width, to, panel);
        continue;
      }
      for (int64_t i = 0; first > 0 && i < patch.count; ++i)
        patch.rows[i] =
            static_cast<const char *>(patch.rows[i]) + step * elementBytes;
      pack(patch.rows, patch.count, count, to, panel);
    }
    partStart += partColumns;
  }
}

void BlockRunner::multiplyStrip(int64_t length, int64_t strip, bool isFirst,
                                bool isLast) {
  const int64_t words = ceilDiv(length, method.elementsInWord);
  const int64_t fetches = std::max<int64_t>(1, words / kStepsPerFetch);
  const bool isNarrow =
      gemm.parts == 1 && gemm.n - strip * kStripColumns <= method.narrowColumns;
  const auto &multiply = isNarrow ? method.multiplyNarrow : method.multiply;
  const float *a = scratch.a;
  const bool isKept = !isFirst || !isLast;
  float *acc = scratch.acc;
  if (isKept)
    acc += (strip - block.strips.begin) * tiles * kTileRows * kStripColumns;
  for (int64_t row = block.rows.begin; row < block.rows.end; row += kTileRows) {
    const int64_t end = std::min(row + kTileRows, block.rows.end);
    const void **lines = scratch.lines;
    lines[0] = a;
    int64_t count =
        isLast ? body.footprint(arguments, block.group, row, end, strip, lines)
               : 0;
    linesOfB.take(lines, count, fetches);
    linesOfA.take(lines, count, fetches);
    multiply[end - row - 1](a, scratch.b, words, acc, !isFirst, lines,
                            (std::min(count, fetches) << kPaceBits) / fetches);
    if (isLast)
      body.epilogue(arguments, block.group, row, end, strip, acc);
    a += kTileRows * kPackedRowStride;
    if (isKept)
      acc += kTileRows * kStripColumns;
  }
}

void BlockRunner::finishWithout(float sum) {
  std::fill_n(scratch.acc, block.rows.size() * kStripColumns, sum);
  for (int64_t strip = block.strips.begin; strip < block.strips.end; ++strip)
    body.epilogue(arguments, block.group, block.rows.begin, block.rows.end,
                  strip, scratch.acc);
}

void BlockRunner::run() {
  if (block.group == kPoisonedIndex || block.alongK.begin == kPoisonedIndex)
    return finishWithout(std::numeric_limits<float>::quiet_NaN());
  Run run = runFrom(0, rangeOfK(0).begin);
  if (block.group < 0 || run.k.size() == 0)
    return finishWithout(0);

  locateA(run);
  locateB(run, block.strips.begin);
  for (bool isFirst = true; run.k.size() > 0; isFirst = false) {
    const Run next = runFrom(run.term, run.k.end);
    const bool isLast = next.k.size() == 0;
    packA(run);
    linesOfA = {};
    if (!isLast) {
      locateA(next);
      linesOfA = {
          {&scratch.nextA, 1}, elementBytes, tiles * block.strips.size()};
    }
    for (int64_t strip = block.strips.begin; strip < block.strips.end;
         ++strip) {
      packB(run);
      linesOfB = {};
      if (const bool wraps = strip + 1 == block.strips.end; !wraps || !isLast) {
        locateB(wraps ? next : run, wraps ? block.strips.begin : strip + 1);
        linesOfB = {patchesOfB(), elementBytes, tiles};
      }
      multiplyStrip(run.k.size(), strip, isFirst, isLast);
    }
    run = next;
  }
}

} // namespace

bool isOneRun(const Gemm &gemm, const Block &block) {
  if (gemm.raggedK)
    return block.alongK.size() <= gemm.longestRun();
  return gemm.ks.size() == 1 && gemm.ks.front() <= gemm.longestRun();
}

int64_t blockScratchBytes() { return sizeof(Scratch); }

void runBlock(const Gemm &gemm, const Block &block, void *scratch) {
  BlockRunner(gemm, block, *new (scratch) Scratch).run();
}

} // namespace gradfuse::cpu
