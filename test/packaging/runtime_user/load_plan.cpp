// load_plan PLAN DRIVER: what a deployment does first.
#include "gradfuse/Runtime.h"

#include <cstdio>

static int fail(const gradfuse::Error &error) {
  std::fprintf(stderr, "%s\n", error.message.c_str());
  return 1;
}

int main(int argc, char **argv) {
  if (argc != 3)
    return 1;
  auto plan = gradfuse::Plan::load(argv[1]);
  if (!plan)
    return fail(plan.error());
  auto device = gradfuse::Device::cuda({.driver = argv[2]});
  if (!device)
    return fail(device.error());
  auto executable = device->load(*plan);
  return executable ? 0 : fail(executable.error());
}
