#include "runtime/core/StatusBoard.h"

#include "runtime/core/StatusPool.h"

#include <utility>

namespace gradfuse::runtime {

Result<void> StatusBoard::poll() {
  const std::scoped_lock lock(mutex);
  for (StatusPool *pool : pools)
    pool->postUnheard();
  if (!unheard)
    return {};
  Error refusal = std::move(*unheard);
  unheard.reset();
  return refusal;
}

void StatusBoard::post(uint64_t call, Error refusal) {
  if (unheard && unheardCall < call)
    return;
  unheard = std::move(refusal);
  unheardCall = call;
}

} // namespace gradfuse::runtime
