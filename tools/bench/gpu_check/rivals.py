"""SonicMoE's layer and QuACK's head, as peers. They come as wheels, with `pack --wheels`."""

import gc
import os
import site
from functools import partial
from typing import Any

import peers
from torch import Tensor
from workloads import Moe, Workload

# Tuning over all of QuACK's tiles would compile for minutes. The first three are SonicMoE's choices
# on an H100, as rows, columns and whether it is ping-pong. Each pairs two blocks along M.
TILES = ((128, 256, False), (128, 192, True), (128, 128, True), (256, 128, False))


def sonic_moe(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, *, chosen: int) -> Tensor:
    from sonicmoe import moe_TC_softmax_topk_layer as layer

    first, second = gate_up.permute(1, 2, 0), down.permute(1, 2, 0)
    return layer(x, router, first, None, second, None, chosen, 0, concat_layout=True)[0]


def quack_head(x: Tensor, head: Tensor, labels: Tensor) -> Tensor:
    from quack.linear_cross_entropy import chunked_linear_cross_entropy

    return chunked_linear_cross_entropy(x, head, labels)


def is_shortlisted(config: Any) -> bool:
    is_paired = (config.cluster_m, config.cluster_n, config.swap_ab) == (2, 1, False)
    return is_paired and (config.tile_m, config.tile_n, config.pingpong) in TILES


def reset_tuners() -> None:
    """Has the next call tune again, among kernels that are compiled by then."""
    from quack.autotuner import Autotuner
    from triton.runtime.autotuner import Autotuner as TritonTuner
    from triton.testing import do_bench

    for tuner in [each for each in gc.get_objects() if type(each) in (Autotuner, TritonTuner)]:
        tuner.cache.clear()
        tuner.cache_results = False
        if type(tuner) is TritonTuner:
            tuner.do_bench = partial(do_bench, warmup=2, rep=10)
        else:
            tuner.configs = [
                each
                for each in tuner.configs
                if "config" not in each.kwargs or is_shortlisted(each.kwargs["config"])
            ]


def make_layer(workload: Workload, folder: str, retune: bool) -> peers.Layer:
    """`folder` holds the unpacked wheels. The first tuning shares the GPU with other jobs."""
    site.addsitedir(folder)
    # Starting its compiler processes takes longer than compiling so few tiles.
    os.environ["QUACK_COMPILE_WORKERS"] = "1"
    if isinstance(workload, Moe):
        import sonicmoe  # noqa: F401

        layer: peers.Layer = partial(sonic_moe, chosen=workload.chosen)
    else:
        import quack.linear_cross_entropy  # noqa: F401

        layer = quack_head
    if retune:
        reset_tuners()
    return layer
