// How a kernel tells the host about a bad value in device data.
#pragma once

namespace gf {

/// An index that selects nothing: a gather gives zeros for it.
constexpr int kDropped = -1;
/// An index that failed its check: a gather gives NaN for it.
constexpr int kPoisoned = -2;

/// It lies in host memory. There an atomic is atomic among one GPU's threads,
/// but to the host it is a load and a store, so the host never touches `claim`.
struct StatusRecord {
  unsigned long long call;
  long long check;
  long long value;
  unsigned long long claim;
  /// The host raises it to let a graph, whose number is fixed, report again.
  unsigned long long base;
};

/// Calls are numbered upwards from 1, so a record needs no clearing between
/// them: it speaks of this call only if it holds this call's number.
struct Status {
  StatusRecord *record;
  unsigned long long call;

  __device__ void report(long long check, long long value) const {
    volatile StatusRecord *shared = record;
    const unsigned long long ticket = shared->base + call;
    if (atomicMax(&record->claim, ticket) < ticket) {
      shared->call = call;
      __threadfence_system();
      shared->check = check;
      shared->value = value;
    }
  }
};

} // namespace gf
