"""The pool of pages behind a model's large CPU buffers."""

import gc
import random
import re
from pathlib import Path

import torch
from layers import assert_near
from models import make_batch, make_pair, train_step

from gradfuse import _pages

MIB = 1 << 20


def test_live_buffers_never_overlap_and_freed_ranges_join():
    pool, live, draws = _pages.Pool(64 * MIB), {}, random.Random(0)
    start = pool.allocate([64 * MIB], torch.uint8).data_ptr()
    for mark in range(200):
        if (made := pool.allocate([draws.randint(2, 9), MIB + 1], torch.uint8)) is not None:
            live[mark] = made.fill_(mark)[1:]  # A view keeps the buffer.
        if made is None or draws.random() < 0.3:
            mark = draws.choice(list(live))
            assert live.pop(mark).eq(mark).all()
    live = made = None
    assert pool.allocate([64 * MIB], torch.uint8).data_ptr() == start


def count_resident_mib():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def test_pages_go_back_when_the_lease_ends():
    lease = _pages.Lease()
    kept = lease.pool.allocate([32 * MIB], torch.uint8).fill_(7)
    lease.pool.allocate([32 * MIB], torch.uint8).fill_(1)
    before = count_resident_mib()
    del lease
    assert count_resident_mib() < before - 30 and kept.min() == 7
    del kept
    assert count_resident_mib() < before - 60


def test_a_model_s_gradients_come_from_the_pool_for_as_long_as_it_lives():
    ours, stock = make_pair(num_hidden_layers=1, intermediate_size=4096)
    experts = ours.model.layers[0].block_sparse_moe.experts
    for _ in range(2):
        assert_near(train_step(ours), train_step(stock), 1e-4)
        assert not experts.gate_up_proj.grad.untyped_storage().resizable()
    for each in ours, stock:  # These add to the gradients.
        each(**make_batch(3, 5)).loss.backward()
    assert_near(*([x.grad for x in each.parameters()] for each in (ours, stock)), 1e-4)
    del ours, experts
    gc.collect()
    assert not _pages._leases
