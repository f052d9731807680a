// How a kernel tells the host about a bad value in device data.
#pragma once

namespace gf {

/// An index that selects nothing: a gather gives zeros for it.
constexpr int kDropped = -1;
/// An index that failed its check: a gather gives NaN for it.
constexpr int kPoisoned = -2;

struct StatusRecord {
  unsigned long long call;
  long long check;
  long long value;
};

/// Calls are numbered upwards from 1, so a record needs no clearing between
/// them: it speaks of this call only if it holds this call's number.
struct Status {
  StatusRecord *record;
  unsigned long long call;

  __device__ void report(long long check, long long value) const {
    if (atomicMax(&record->call, call) < call) {
      record->check = check;
      record->value = value;
    }
  }
};

} // namespace gf
