// XXH3, whose values are the same on every machine and in every release.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradfuse {

uint64_t checksum(std::string_view bytes);
/// 128 bits, as 32 hexadecimal digits.
std::string contentHash(std::string_view bytes);

} // namespace gradfuse
