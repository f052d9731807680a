#include "gradfuse/Device.h"

#include "runtime/core/Access.h"
#include "runtime/core/Backend.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Executor.h"
#include "runtime/core/Graph.h"
#include "runtime/core/Guard.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/cuda/CudaBackend.h"

#include <cstring>
#include <utility>

namespace gradfuse {
namespace {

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

Result<void> copyOnDevice(const Backend &backend, const Tensor &from,
                          const Tensor &to, Stream stream) {
  const auto queue = Graph::queueFor(backend, stream);
  GRADFUSE_TRY(queue);
  if (queue->graph)
    for (const Tensor *tensor : {&from, &to})
      queue->graph->keep(tensor->owner);
  GRADFUSE_TRY(backend.copy(addressOf(to.data), addressOf(from.data),
                            from.byteSize(), Direction::OnDevice, stream));
  return queue->graph ? Result<void>() : backend.noteWork(*queue);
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
    return copyOnDevice(backend, from, to, stream);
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
