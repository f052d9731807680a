// Any bytes are refused, or give tensors that lie inside the file.
#include "gradfuse/Safetensors.h"
#include "runtime/core/files/Words.h"

#include <cstdlib>
#include <sys/mman.h>
#include <unistd.h>

using namespace gradfuse;

namespace {

void readAll(std::string_view bytes) {
  static const int file = memfd_create("fuzz", 0);
  if (ftruncate(file, 0) != 0 ||
      pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes))
    std::abort();
  const auto tensors =
      Safetensors::open({"/proc/self/fd/" + std::to_string(file)});
  if (!tensors)
    return;
  for (const std::string &name : tensors->names()) {
    const auto tensor = tensors->get(name);
    if (!tensor)
      continue;
    const auto offset = static_cast<char *>(tensor->data) -
                        static_cast<char *>(tensor->owner.get());
    if (offset < 0 || tensor->byteSize() < 0 ||
        offset + tensor->byteSize() > std::ssize(bytes))
      std::abort();
  }
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string_view input(reinterpret_cast<const char *>(data), size);
  readAll(input);

  // With a true size, a header that has grown or shrunk still parses.
  const size_t end = input.rfind('}');
  if (end != std::string_view::npos && end >= files::kWordBytes) {
    std::string bytes;
    files::appendWord(bytes, end + 1 - files::kWordBytes);
    readAll(bytes.append(input.substr(files::kWordBytes)));
  }
  return 0;
}
