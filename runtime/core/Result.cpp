#include "gradfuse/Result.h"

#include <cstdio>
#include <cstdlib>

namespace gradfuse::detail {

void abortOnUncheckedError(const Error &error) {
  std::fprintf(stderr, "gradfuse: took the value of an unchecked error: %s\n",
               error.message.c_str());
  std::abort();
}

} // namespace gradfuse::detail
