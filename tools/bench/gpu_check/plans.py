"""The plans of a kit, and which of the GPU's mechanisms each relies on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations

ARCHIVE = "plans.tar.xz"
HOPPER = "sm_90a"
# Every sm_90a plan has the first two. `--without` takes the others away.
LOAD, GATHER = "tma-load", "gather"
OPTIONAL = ("tma-store", "multicast", "dependent-launch")
# What is blamed when the optional mechanisms work alone, and not side by side.
TOGETHER = "together"
# The control: a fault here is in the runtime, or in kernels that every target has.
CONTROL = "mma.sync"
MECHANISMS = (CONTROL, LOAD, GATHER, *OPTIONAL, TOGETHER)


@dataclass
class Plan:
    case: str
    target: str
    variant: str
    flags: list[str] = field(default_factory=list)
    # Those of MECHANISMS that it may use. The last is the one that it tests.
    uses: list[str] = field(default_factory=list)
    # Packing fills these in. Equal plans share a file, and equal kernels a key.
    file: str = ""
    kernels: list[int] = field(default_factory=list)

    def about(self) -> dict[str, str]:
        return {"case": self.case, "target": self.target, "variant": self.variant}


def using(case: str, mechanisms: Sequence[str], tile: str = "", gathers: bool = True) -> Plan:
    """The sm_90a plan that has these of the optional mechanisms."""
    rest = [each for each in OPTIONAL if each not in mechanisms]
    flags = [f"--without={','.join(rest)}"] if rest else []
    if not rest:
        words = [] if tile else ["default"]
    elif len(mechanisms) == 1:
        words = [f"only {mechanisms[0]}"]
    else:
        words = [f"no {rest[0]}" if mechanisms else "plain"]
    if tile:
        flags.append(f"--tile={tile}")
        words.append(tile)
    uses = [LOAD, *[GATHER] * gathers, *mechanisms, *[TOGETHER] * (len(mechanisms) > 1)]
    return Plan(case, HOPPER, " ".join(words), flags, uses)


def default(case: str, target: str, tile: str = "") -> Plan:
    if target == HOPPER:
        return using(case, OPTIONAL, tile)
    return Plan(case, target, tile or "default", [f"--tile={tile}"] if tile else [])


def fallbacks(case: str, targets: Sequence[str]) -> Iterator[Plan]:
    """The default plan, and then ever plainer ones."""
    for target in sorted(targets, key=lambda target: target != HOPPER):
        if target != HOPPER:
            yield default(case, target)
            continue
        for count in range(len(OPTIONAL), -1, -1):
            yield from (using(case, each) for each in combinations(OPTIONAL, count))


def probes(case: str, gathers: bool, tiles: Sequence[str]) -> Iterator[Plan]:
    """Each mechanism alone. Small GEMMs would not choose Hopper's tiles for themselves."""
    control = using(case, (), next(tile for tile in tiles if tile.startswith("mma_")))
    control.uses = [CONTROL]
    yield control
    wide = [tile for tile in tiles if tile.startswith("wgmma_")]
    single = next(tile for tile in wide if not tile.endswith("_pair"))
    paired = next((tile for tile in wide if tile.endswith("_pair")), single)
    yield using(case, (), single, gathers)
    for mechanism in OPTIONAL:
        yield using(case, [mechanism], paired if mechanism == "multicast" else single, gathers)
    yield using(case, OPTIONAL, paired, gathers)
