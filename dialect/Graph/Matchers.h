// Looks through the ops that made a value.
#pragma once

#include "dialect/Ops.h"

namespace mlir::gf {

Value stripReshapes(Value value);
/// Looks through the compiler's conversions, and so through their roundings.
Value stripConverts(Value value);
/// Looks through conversions that change no value.
Value stripWidening(Value value);
/// The value of every element, if `value` is such a float constant.
std::optional<double> matchNumber(Value value);

} // namespace mlir::gf
