#include "gradfuse/Device.h"

#include "runtime/core/Access.h"
#include "runtime/core/Backend.h"
#include "runtime/core/Element.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Executor.h"
#include "runtime/core/Graph.h"
#include "runtime/core/Guard.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/cuda/CudaBackend.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace gradfuse {
namespace {

using runtime::Address;
using runtime::addressOf;
using runtime::Backend;
using runtime::Direction;
using runtime::Graph;

Result<void> checkCopyable(const Tensor &tensor, Place device) {
  GRADFUSE_TRY(runtime::checkTensor(tensor));
  if (tensor.place != device && tensor.place.kind != Place::Kind::Host)
    return invalidArgument("expected a tensor in host memory or ",
                           runtime::toString(device), ", found one in ",
                           runtime::toString(tensor.place));
  if (!tensor.isDense())
    return invalidArgument("expected a dense tensor, found a strided view");
  return {};
}

/// Has `issue` put work on the stream, which `tensors` then outlive.
Result<void> issueOn(const Backend &backend, Stream stream,
                     std::initializer_list<const Tensor *> tensors,
                     const auto &issue) {
  const auto queue = Graph::queueFor(backend, stream);
  GRADFUSE_TRY(queue);
  if (queue->graph)
    for (const Tensor *tensor : tensors)
      queue->graph->keep(tensor->owner);
  GRADFUSE_TRY(issue());
  return queue->graph ? Result<void>() : backend.noteWork(*queue);
}

/// Repeats the eight bytes of `pattern`. A memset repeats one byte or one
/// aligned word, so a longer period is set once and then doubled by copies.
Result<void> repeatPattern(const Backend &backend, Address to, int64_t bytes,
                           uint64_t pattern, Stream stream) {
  static_assert(std::endian::native == std::endian::little);
  const int64_t unit = to % 4 == 0 && bytes % 4 == 0 ? 4 : 1;
  const auto set = [&](int64_t offset, int64_t count) {
    const uint64_t value = pattern >> 8 * offset;
    return unit == 4 ? backend.setWords(to + offset, value, count, stream)
                     : backend.setBytes(to + offset, value, count, stream);
  };
  int period = unit;
  while (std::rotr(pattern, 8 * period) != pattern)
    period *= 2;
  if (period == unit)
    return set(0, bytes / unit);
  for (int64_t offset = 0; offset < period; offset += unit)
    GRADFUSE_TRY(set(offset, 1));
  for (int64_t done = period; done < bytes; done *= 2)
    GRADFUSE_TRY(backend.copy(to + done, to, std::min(done, bytes - done),
                              Direction::OnDevice, stream));
  return {};
}

Result<void> copyBytes(const Backend &backend, const Tensor &from,
                       const Tensor &to, Stream stream) {
  const bool fromHost = from.place.kind == Place::Kind::Host;
  const bool toHost = to.place.kind == Place::Kind::Host;
  const Backend::Scope scope(backend);
  GRADFUSE_TRY(scope);
  if (fromHost && toHost) {
    GRADFUSE_TRY(backend.synchronize(stream));
    std::memcpy(to.data, from.data, from.byteSize());
    return {};
  }
  if (!fromHost && !toHost)
    return issueOn(backend, stream, {&from, &to}, [&] {
      return backend.copy(addressOf(to.data), addressOf(from.data),
                          from.byteSize(), Direction::OnDevice, stream);
    });
  GRADFUSE_TRY(
      backend.copy(addressOf(to.data), addressOf(from.data), from.byteSize(),
                   toHost ? Direction::ToHost : Direction::ToDevice, stream));
  return backend.synchronize(stream);
}

} // namespace

Result<Device> Device::cuda(const CudaOptions &options) {
  return guarded([&]() -> Result<Device> {
    Graph::releaseEnded();
    auto backend = runtime::openCuda(options);
    GRADFUSE_TRY(backend);
    return Device(*std::move(backend));
  });
}

const std::string &Device::name() const { return backend->description().name; }
const std::string &Device::target() const {
  return backend->description().target;
}
Place Device::place() const { return backend->description().place; }

Result<Executable> Device::load(const Plan &plan) const {
  return guarded([&]() -> Result<Executable> {
    auto executor = runtime::Executor::load(backend, plan);
    GRADFUSE_TRY(executor);
    return detail::Access::wrap<Executable>(*std::move(executor));
  });
}

Result<Tensor> Device::allocate(DType type, const Dims &shape) const {
  return guarded([&]() -> Result<Tensor> {
    Tensor tensor{.type = type,
                  .shape = shape,
                  .place = place(),
                  .version = Version::create()};
    GRADFUSE_TRY(runtime::checkLayout(tensor));
    if (tensor.elementCount() == 0)
      return tensor;
    Graph::releaseEnded();
    const Backend::Scope scope(*backend);
    GRADFUSE_TRY(scope);
    const auto address = backend->allocate(tensor.byteSize());
    if (!address)
      return about(plan::typeString(type, shape), address.error());
    tensor.data = reinterpret_cast<void *>(*address);
    tensor.owner = {tensor.data, [device = backend](void *data) {
                      const Backend::Scope inner(*device);
                      device->finishWork();
                      device->free(addressOf(data));
                      Graph::releaseEnded();
                    }};
    return tensor;
  });
}

Result<void> Device::copy(const Tensor &from, const Tensor &to,
                          Stream stream) const {
  return guarded([&]() -> Result<void> {
    if (const auto valid = checkCopyable(from, place()); !valid)
      return about("the copy's source", valid.error());
    if (const auto valid = checkCopyable(to, place()); !valid)
      return about("the copy's destination", valid.error());
    if (from.type != to.type || from.shape != to.shape)
      return invalidArgument("the copy's destination: expected ",
                             plan::typeString(from.type, from.shape),
                             ", found ", plan::typeString(to.type, to.shape));
    if (from.place == to.place &&
        runtime::extentOf(from).overlaps(runtime::extentOf(to)))
      return invalidArgument("the copy's destination overlaps its source");
    to.version.bump();
    if (from.elementCount() > 0)
      GRADFUSE_TRY(copyBytes(*backend, from, to, stream));
    return to.place.kind == Place::Kind::Host ? poll() : Result<void>();
  });
}

Result<void> Device::fill(const Tensor &tensor, double value,
                          Stream stream) const {
  return guarded([&]() -> Result<void> {
    if (tensor.place != place())
      return invalidArgument("the tensor to fill: expected one in ",
                             runtime::toString(place()), ", found one in ",
                             runtime::toString(tensor.place));
    if (const auto valid = checkCopyable(tensor, place()); !valid)
      return about("the tensor to fill", valid.error());
    const Result<uint64_t> element = encodeElement(tensor.type, value);
    GRADFUSE_TRY(element);
    uint64_t pattern = *element;
    for (int64_t bits = 8 * byteWidth(tensor.type); bits < 64; bits *= 2)
      pattern |= pattern << bits;
    tensor.version.bump();
    if (tensor.elementCount() == 0)
      return {};
    const Backend::Scope scope(*backend);
    GRADFUSE_TRY(scope);
    return issueOn(*backend, stream, {&tensor}, [&] {
      return repeatPattern(*backend, addressOf(tensor.data), tensor.byteSize(),
                           pattern, stream);
    });
  });
}

Result<Tensor> Device::upload(const Tensor &tensor, Stream stream) const {
  auto result = allocate(tensor.type, tensor.shape);
  GRADFUSE_TRY(result);
  GRADFUSE_TRY(copy(tensor, *result, stream));
  return result;
}

Result<Tensor> Device::download(const Tensor &tensor, Stream stream) const {
  auto result = hostTensor(tensor.type, tensor.shape);
  GRADFUSE_TRY(result);
  GRADFUSE_TRY(copy(tensor, *result, stream));
  return result;
}

Result<void> Device::synchronize(Stream stream) const {
  return guarded([&]() -> Result<void> {
    const Backend::Scope scope(*backend);
    GRADFUSE_TRY(scope);
    GRADFUSE_TRY(backend->synchronize(stream));
    Graph::releaseEnded();
    return poll();
  });
}

Result<void> Device::poll() const {
  return guarded([&] { return backend->statusBoard().poll(); });
}

} // namespace gradfuse
