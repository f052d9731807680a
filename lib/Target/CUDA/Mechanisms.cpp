#include "lib/Target/CUDA/Mechanisms.h"

#include "runtime/core/Errors.h"

#include <algorithm>

namespace gradfuse::cuda {
namespace {

struct Switch {
  std::string_view name;
  bool Mechanisms::*isOn;
};

constexpr Switch kSwitches[] = {
    {"tma-store", &Mechanisms::tmaStore},
    {"multicast", &Mechanisms::multicast},
    {"dependent-launch", &Mechanisms::dependentLaunch},
    {"gather-fence", &Mechanisms::gatherFence}};

std::string listNames() {
  std::string list;
  for (const Switch &each : kSwitches)
    list += concatText(list.empty() ? "" : ", ", each.name);
  return list;
}

} // namespace

Result<Mechanisms> switchOff(std::span<const std::string> names,
                             std::string_view target, Mechanisms mechanisms) {
  for (const std::string &name : names) {
    const Switch *found = std::ranges::find(kSwitches, name, &Switch::name);
    if (found == std::end(kSwitches))
      return invalidArgument("without: expected any of ", listNames(),
                             ", found '", name, "'");
    if (target != "sm_90a")
      return invalidArgument("without: only sm_90a uses ", name,
                             ", and the target is ", target);
    mechanisms.*found->isOn = false;
  }
  return mechanisms;
}

} // namespace gradfuse::cuda
