// Going through a plan's launches and what they touch.
#pragma once

#include "runtime/core/PlanData.h"

#include <algorithm>
#include <variant>
#include <vector>

namespace gradfuse::plan {

/// In order, with each launch of a `Repeat` once.
inline std::vector<const Launch *> launchesOf(const Phase &phase) {
  std::vector<const Launch *> launches;
  for (const Command &command : phase.commands) {
    if (const auto *repeat = std::get_if<Repeat>(&command))
      for (const Launch &launch : repeat->body)
        launches.push_back(&launch);
    else
      launches.push_back(&std::get<Launch>(command));
  }
  return launches;
}

/// Those that the launch lists or takes as arguments, each once.
inline std::vector<int> buffersOf(const Launch &launch) {
  std::vector<int> buffers = launch.reads;
  buffers.insert(buffers.end(), launch.writes.begin(), launch.writes.end());
  for (const Argument &argument : launch.arguments) {
    if (const auto *view = std::get_if<View>(&argument))
      buffers.push_back(view->buffer);
    else if (const auto *map = std::get_if<TensorMap>(&argument))
      buffers.push_back(map->base.buffer);
  }
  std::ranges::sort(buffers);
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  return buffers;
}

/// The tensor whose memory `tensor` is: itself, or the input it overwrites.
inline int memoryOwner(const PlanData &plan, int tensor) {
  const int overwritten = plan.tensors[tensor].overwrites;
  return overwritten < 0 ? tensor : overwritten;
}

} // namespace gradfuse::plan
