#include "lib/Target/CUDA/Staging.h"

#include <algorithm>

namespace gradfuse::cuda {
namespace {

constexpr int kMaxOutputSlots = 4;
constexpr int kNarrowBox = 32, kWideBox = 64;

/// Of one word for each pair of columns, in a box of 16 rows.
int wordBytes(int boxColumns) { return 16 * boxColumns * 2; }

std::string whyNoBoxes(const GemmProblem &problem, const BoxedTensor &tensor) {
  const int64_t chunk = 16 / byteWidth(tensor.type);
  const int64_t length = problem.n * tensor.columnStride;
  // Stores cover whole chunks. Only padding can share a row's last one, since
  // any other part of the result would start inside it.
  if (tensor.offset % chunk != 0 || tensor.rowStride % chunk != 0 ||
      tensor.groupStride % chunk != 0 ||
      (problem.ragged == Ragged::M && length % chunk != 0))
    return "TMA needs the rows of its tensors to be 16-byte aligned";
  if (tensor.offset < 0 || tensor.rowStride < length ||
      (tensor.groupStride != 0 &&
       tensor.groupStride <
           tensor.rowStride * problem.m.asConstant().value_or(0)))
    return "TMA needs the rows and groups of its tensors to follow one another";
  return {};
}

} // namespace

Staging planStaging(const GemmProblem &problem, Tile tile) {
  Staging staging;
  bool fitsWideBoxes = true;
  for (const BoxedTensor &tensor : problem.registerBody.value().tensors) {
    if (std::string reason = whyNoBoxes(problem, tensor); !reason.empty())
      return {.whyNone = reason};
    (tensor.access == BoxedTensor::Access::Load ? staging.inputWords
                                                : staging.outputWords) +=
        tensor.words();
    fitsWideBoxes &= tensor.words() == 1;
  }
  const auto bytesWith = [&](int boxColumns, int outputSlots) {
    return wordBytes(boxColumns) * (kInputSlots * staging.inputWords +
                                    outputSlots * staging.outputWords);
  };
  while (bytesWith(kNarrowBox, 1) > tile.stagingBytes())
    if (--tile.stages < kMinStages)
      return {.whyNone = "it moves more tensors than shared memory can hold"};
  staging.stages = tile.stages;

  // A wide box halves the fences, and takes twice the registers.
  staging.boxColumns = fitsWideBoxes && problem.registerBody->isShort &&
                               tile.columns / problem.parts >= 2 * kWideBox &&
                               bytesWith(kWideBox, 2) <= tile.stagingBytes()
                           ? kWideBox
                           : kNarrowBox;
  while (staging.outputSlots < kMaxOutputSlots && staging.outputWords > 0 &&
         bytesWith(staging.boxColumns, staging.outputSlots + 1) <=
             tile.stagingBytes())
    ++staging.outputSlots;
  return staging;
}

} // namespace gradfuse::cuda
