// Host memory, and streams and events for a device whose calls never wait.
#include "gradfuse/Cpu.h"
#include "runtime/Access.h"
#include "runtime/Backend.h"
#include "runtime/Errors.h"
#include "runtime/Guard.h"

namespace gradfuse {
Result<Device> openCpu(const CpuOptions &options) {
  return makeError(ErrorCode::Unavailable, "there is no cpu device yet");
}
} // namespace gradfuse
