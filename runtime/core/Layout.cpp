#include "runtime/core/Layout.h"

namespace gradfuse::plan {
namespace {

SizeExpr padded(const Buffer &buffer) {
  return ceilDiv(buffer.bytes, kBufferAlignment) * kBufferAlignment;
}

} // namespace

SizeExpr savedBytes(const PlanData &plan) {
  SizeExpr total;
  for (const Buffer &buffer : plan.buffers)
    if (buffer.storage == Storage::Saved)
      total = total + padded(buffer);
  return total;
}

SizeExpr workspaceBytes(const PlanData &plan, const Phase &phase) {
  SizeExpr total;
  for (const int buffer : phase.workspace)
    total = total + padded(plan.buffers[buffer]);
  return total;
}

} // namespace gradfuse::plan
