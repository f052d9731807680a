// What cuModuleLoadData is given: a cubin built with -lineinfo, or PTX text.
#pragma once

#include <map>
#include <string>

namespace gradfuse::sim {

struct Image {
  std::string ptx;
  /// What the machine code is for, or 0 for PTX text.
  int cubinArch = 0;
  /// Registers a thread, by kernel.
  std::map<std::string, unsigned> registers;
};

/// Like the driver, trusts the sizes in a cubin's headers.
Image readImage(const void *image);

} // namespace gradfuse::sim
