#include "gradfuse/Safetensors.h"

#include "runtime/core/DTypes.h"
#include "runtime/core/Errors.h"
#include "runtime/core/Guard.h"
#include "runtime/core/ShapeBinder.h"
#include "runtime/core/Strides.h"
#include "runtime/core/files/Files.h"
#include "runtime/core/files/SafetensorsHeader.h"

#include <algorithm>
#include <set>
#include <utility>

namespace gradfuse {
namespace {

struct OpenFile {
  std::string path;
  files::MappedFile mapping;
  files::SafetensorsIndex index;
};

/// A tensor's type and size are checked only here, so that one which nobody
/// asks for may be of any kind.
Result<Tensor> view(const OpenFile &file,
                    const files::SafetensorsEntry &entry) {
  const auto type = files::parseSafetensorsType(entry.dtype);
  if (!type)
    return invalidArgument("expected ", listDTypes(&DTypeInfo::name), " (",
                           listDTypes(&DTypeInfo::safetensorsName), "), found ",
                           entry.dtype);
  Tensor tensor{.data = file.mapping.data.get() + entry.begin,
                .type = *type,
                .shape = entry.shape,
                .owner = file.mapping.data};
  GRADFUSE_TRY(runtime::checkLayout(tensor));
  if (std::cmp_not_equal(tensor.byteSize(), entry.end - entry.begin))
    return invalidArgument("expected ", tensor.byteSize(), " bytes for ",
                           plan::typeString(tensor.type, tensor.shape),
                           ", found ", entry.end - entry.begin);
  return tensor;
}

Result<void> checkSavable(const Tensor &tensor) {
  GRADFUSE_TRY(runtime::checkTensor(tensor));
  if (tensor.place.kind != Place::Kind::Host)
    return invalidArgument("expected host memory, found ",
                           runtime::toString(tensor.place),
                           "; download it first");
  if (!tensor.isDense())
    return invalidArgument("expected a dense tensor, found a strided view");
  return {};
}

} // namespace

struct Safetensors::Impl {
  std::vector<OpenFile> files;
};

Result<Safetensors> Safetensors::open(const std::vector<std::string> &paths) {
  return guarded([&]() -> Result<Safetensors> {
    auto impl = std::make_shared<Impl>();
    for (const std::string &path : paths) {
      const auto mapping = files::map(path);
      GRADFUSE_TRY(mapping);
      auto index = files::readSafetensorsHeader(mapping->bytes());
      if (!index)
        return about(path, index.error());
      impl->files.push_back({path, *mapping, *std::move(index)});
    }
    return Safetensors(std::move(impl));
  });
}

std::vector<std::string> Safetensors::names() const {
  std::set<std::string> names;
  for (const OpenFile &file : impl->files)
    for (const auto &[name, entry] : file.index)
      names.insert(name);
  return {names.begin(), names.end()};
}

bool Safetensors::contains(const std::string &name) const {
  return std::ranges::any_of(impl->files, [&](const OpenFile &file) {
    return file.index.contains(name);
  });
}

Result<Tensor> Safetensors::get(const std::string &name) const {
  const OpenFile *holder = nullptr;
  for (const OpenFile &file : impl->files) {
    if (!file.index.contains(name))
      continue;
    if (holder)
      return invalidArgument("tensor '", name, "' is in both ", holder->path,
                             " and ", file.path);
    holder = &file;
  }
  if (!holder) {
    std::string paths;
    for (const OpenFile &file : impl->files)
      paths += concatText(paths.empty() ? " in " : " or ", file.path);
    return invalidArgument("there is no tensor '", name, "'", paths);
  }
  auto tensor = view(*holder, holder->index.at(name));
  if (!tensor)
    return makeError(ErrorCode::InvalidFile, holder->path, ": tensor '", name,
                     "': ", tensor.error().message);
  return tensor;
}

Result<void> saveSafetensors(const std::string &path,
                             const NamedTensors &tensors) {
  return guarded([&]() -> Result<void> {
    std::vector<const NamedTensor *> order;
    for (const NamedTensor &named : tensors) {
      if (const auto savable = checkSavable(named.tensor); !savable)
        return about(concatText(path, ": tensor '", named.name, "'"),
                     savable.error());
      order.push_back(&named);
    }
    // With the widest types first, every tensor is aligned without padding.
    std::ranges::sort(order, {}, [](const NamedTensor *named) {
      return std::pair(-byteWidth(named->tensor.type), named);
    });
    const auto header = files::writeSafetensorsHeader(order);
    if (!header)
      return about(path, header.error());
    std::vector<std::string_view> parts{*header};
    for (const NamedTensor *named : order)
      parts.emplace_back(static_cast<const char *>(named->tensor.data),
                         named->tensor.byteSize());
    return files::writeWhole(path, parts);
  });
}

} // namespace gradfuse
