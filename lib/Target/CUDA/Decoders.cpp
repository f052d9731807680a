#include "lib/Target/CUDA/Decoders.h"

#include "lib/Plan/LaneOffsets.h"

#include <numeric>

namespace mlir::gf {

using llvm::formatv;

static constexpr int64_t kChunkBytes = 16;
static constexpr int64_t kWordBytes = 4;
/// A thread holds the words of up to 8 runs. Other loads wait for `decode`.
static constexpr int64_t kMaxFetchedWords = 4;

namespace {

/// A load whose elements for all lanes are fetched ahead of time.
struct Fetch {
  LaneOffsets offsets;
  int64_t step; ///< The elements of one instruction.
  int64_t firstWord;
};

class Decoder {
public:
  Decoder(GemmOp op, unsigned matrix);

  void printFetch(BlockPrinter &printer) const;
  void printDecode(BlockPrinter &printer) const;

  int64_t words = 0;

private:
  std::string printFetched(LoadOp load, int64_t lane) const;

  Block &block;
  int64_t lanes;
  bool hasWholeRuns;
  LaneOffsetMap offsets;
  llvm::MapVector<Operation *, Fetch> fetches;
};

} // namespace

Decoder::Decoder(GemmOp op, unsigned matrix)
    : block(op.getGathers()[matrix].front()),
      lanes(kChunkBytes / getElementBytes(op.getMatrices().front())),
      hasWholeRuns(op.getStoredShape(matrix).second.getFactor() % lanes == 0),
      offsets(findLaneOffsets(block, lanes)) {
  for (const auto &[each, own] : offsets) {
    auto load = dyn_cast<LoadOp>(each);
    if (!load || !hasWholeRuns)
      continue;
    const int64_t bytes = getElementBytes(load.getTensor());
    const int64_t count = own.countSpanned();
    const int64_t step =
        std::gcd(std::gcd(own.base.getLargestKnownDivisor(), count),
                 kChunkBytes / bytes);
    const int64_t needed =
        count / step * llvm::divideCeilSigned(step * bytes, kWordBytes);
    if (words + needed > kMaxFetchedWords)
      continue;
    fetches[load] = {own, step, words};
    words += needed;
  }
}

void Decoder::printFetch(BlockPrinter &printer) const {
  printer.nameArguments(block, {"group", "row", "run"});
  for (const auto &[load, fetch] : fetches)
    printer.line("gf::fetchRun<{0}, {1}>(words + {2}, {3});", fetch.step,
                 fetch.offsets.countSpanned(), fetch.firstWord,
                 printer.printAddress(cast<LoadOp>(load).getTensor(),
                                      fetch.offsets.base,
                                      block.getArguments()));
}

std::string Decoder::printFetched(LoadOp load, int64_t lane) const {
  const Fetch &fetch = fetches.find(load)->second;
  const int64_t bytes = getElementBytes(load.getTensor());
  const int64_t element = fetch.offsets.lanes[lane];
  const int64_t byte =
      element / fetch.step * std::max(fetch.step * bytes, kWordBytes) +
      element % fetch.step * bytes;
  return formatv("gf::fetched<{0}>(words + {1}, {2})",
                 getStoredTypeName(load.getTensor()),
                 fetch.firstWord + byte / kWordBytes, byte % kWordBytes);
}

/// NVRTC merges what the lanes have in common.
void Decoder::printDecode(BlockPrinter &printer) const {
  for (const int64_t lane : llvm::seq(lanes)) {
    const std::string column = formatv("int(run * {0} + {1})", lanes, lane);
    printer.nameArguments(block, {"group", "int(row)", column});
    printer.braces(
        hasWholeRuns ? "" : formatv("if (count > {0})", lane).str(), [&] {
          for (Operation &op : block.without_terminator()) {
            const auto *known = offsets.find(&op);
            if (fetches.contains(&op))
              printer.setName(op.getResult(0),
                              printFetched(cast<LoadOp>(op), lane));
            else if (isa<IndexOp>(op) && known != offsets.end() &&
                     known->second.base == 0)
              printer.setName(op.getResult(0),
                              Twine(known->second.lanes[lane]));
            else
              printer.printOp(&op);
          }
          printer.line("values[{0}] = {1};", lane,
                       printer.getName(block.getTerminator()->getOperand(0)));
        });
  }
}

int countFetchedWords(GemmOp op, unsigned matrix) {
  return op.getLayout(matrix).getDecoded()
             ? static_cast<int>(Decoder(op, matrix).words)
             : 0;
}

void printDecoders(GemmOp op, BlockPrinter &printer) {
  SmallVector<std::pair<std::string, Decoder>, 2> decoders;
  const unsigned perTerm = op.getMatricesPerTerm();
  for (const unsigned matrix : llvm::seq<unsigned>(op.getMatrices().size()))
    if (op.getLayout(matrix).getDecoded())
      decoders.emplace_back(formatv("if (term == {0} && piece == {1})",
                                    matrix / perTerm, matrix % perTerm - 1),
                            Decoder(op, matrix));
  if (decoders.empty())
    return;
  const auto printMethod = [&](StringRef name, StringRef parameters,
                               auto print) {
    printer.braces("__device__ __forceinline__ void " + name +
                       "(int term, int piece, int group, unsigned row, "
                       "unsigned run, " +
                       parameters + ") const",
                   [&] {
                     for (const auto &each : decoders)
                       printer.braces(each.first,
                                      [&] { (each.second.*print)(printer); });
                   });
  };
  printMethod("fetch", "unsigned *words", &Decoder::printFetch);
  printMethod("decode", "int count, const unsigned *words, float *values",
              &Decoder::printDecode);
}

} // namespace mlir::gf
