#include "tools/sim/driver/Log.h"

#include "tools/sim/Fault.h"

#include <cinttypes>
#include <cstdio>
#include <ranges>

namespace gradfuse::sim {
namespace {

constexpr const char *kKindNames[] = {"kernel", "memset", "copy", "upload",
                                      "download"};

constexpr std::pair<const char *, std::uint64_t Counters::*> kFields[] = {
    {"instructions", &Counters::instructions},
    {"tensor_instructions", &Counters::tensorInstructions},
    {"tensor_flops", &Counters::tensorFlops},
    {"shared_requests", &Counters::sharedRequests},
    {"bank_conflicts", &Counters::bankConflicts},
    {"global_requests", &Counters::globalRequests},
    {"sectors", &Counters::sectors},
    {"fewest_sectors", &Counters::fewestSectors},
    {"tma_load_bytes", &Counters::tmaLoadBytes},
    {"tma_store_bytes", &Counters::tmaStoreBytes}};

void add(Counters &into, const Counters &from) {
  for (auto [name, field] : kFields)
    into.*field += from.*field;
}

std::string toJson(const Counters &counters) {
  std::string text;
  for (auto [name, field] : kFields)
    text += format("%s\"%s\": %" PRIu64, text.empty() ? "{" : ", ", name,
                   counters.*field);
  return text + "}";
}

std::string toJson(const ByteCounts &counts) {
  return format(
      R"({"read": %)" PRIu64 R"(, "written": %)" PRIu64
      R"(, "distinct_read": %)" PRIu64 R"(, "distinct_written": %)" PRIu64 "}",
      counts.read, counts.written, counts.distinctRead, counts.distinctWritten);
}

} // namespace

void Log::addKernel(LaunchRecord record, const Kernel &kernel,
                    const std::vector<Counters> &counters) {
  std::vector<InstructionRecord> &ran = instructions.emplace_back();
  for (std::size_t pc = 0; pc < counters.size(); ++pc) {
    const Instruction &instruction = kernel.code[pc];
    Counters own = counters[pc];
    if (own.instructions == 0)
      continue;
    own.tensorInstructions = instruction.isTensor ? own.instructions : 0;
    ran.push_back({instruction.line, keep(instruction.opcode),
                   instruction.inMainLoop, own});
    add(record.total, own);
    if (instruction.inMainLoop)
      add(record.mainLoop, own);
  }
  record.name = keep(kernel.name);
  record.instructions = ran.data();
  record.instructionCount = ran.size();
  addLaunch(record);
}

void Log::addTransfer(LaunchKind kind, int device, const void *stream,
                      std::uint64_t bytes) {
  addLaunch({.kind = kind,
             .name = kKindNames[static_cast<int>(kind)],
             .device = device,
             .stream = stream,
             .bytes = bytes});
}

void Log::addLaunch(const LaunchRecord &record) {
  launches.push_back(record);
  if (path.empty())
    return;
  append(format(R"({"kind": "%s", "name": "%s", "device": %d, )"
                R"("grid": [%u, %u, %u], "block": [%u, %u, %u], )"
                R"("cluster": [%u, %u, %u], "dependent": %s, )"
                R"("bytes": %)" PRIu64 R"(, "total": %s, "main_loop": %s, )"
                R"("global_bytes": %s})",
                kKindNames[static_cast<int>(record.kind)], record.name,
                record.device, record.grid[0], record.grid[1], record.grid[2],
                record.block[0], record.block[1], record.block[2],
                record.cluster[0], record.cluster[1], record.cluster[2],
                record.dependent ? "true" : "false", record.bytes,
                toJson(record.total).c_str(), toJson(record.mainLoop).c_str(),
                toJson(record.globalBytes).c_str()));
}

void Log::addAllocation(const AllocationRecord &record) {
  allocations.push_back(record);
  if (!path.empty())
    append(format(R"({"kind": "%s", "device": %d, "bytes": %)" PRIu64 "}",
                  record.onHost ? "host_allocation" : "allocation",
                  record.device, record.bytes));
}

void Log::noteFreed(std::uint64_t address) {
  for (auto &record : std::views::reverse(allocations)) {
    if (record.address == address) {
      record.freed = true;
      return;
    }
  }
}

void Log::clear() {
  launches.clear();
  allocations.clear();
  instructions.clear();
  names.clear();
  totals = {.peakBytes = totals.liveBytes, .liveBytes = totals.liveBytes};
}

void Log::append(const std::string &line) const {
  std::FILE *file = std::fopen(path.c_str(), "a");
  if (!file)
    fail(CUDA_ERROR_OPERATING_SYSTEM, "cannot open the log '%s'", path.c_str());
  std::fprintf(file, "%s\n", line.c_str());
  std::fclose(file);
}

const char *Log::keep(const std::string &text) {
  return names.insert(text).first->c_str();
}

} // namespace gradfuse::sim
