"""Run by torchrun. Each rank compares its share with what one process computes."""

import contextlib
import datetime
from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from layers import assert_near, eager_experts, eager_moe, experts, leaf, moe, moe_inputs
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.checkpoint import checkpoint

import gradfuse
from gradfuse.distributed import expert_parallel, shard_experts

EXPERTS = 8


class Layer(torch.nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.weights = torch.nn.ParameterList(each.detach().clone() for each in weights)

    def forward(self, x):
        return moe(x, *self.weights)


def check_data_parallel(rank, ranks):
    x, *weights = moe_inputs(tokens=5 * ranks)
    model = torch.nn.parallel.DistributedDataParallel(Layer(weights))
    expected = torch.autograd.grad(eager_moe(x, *weights).square().mean(), weights)
    for _ in range(2):  # DDP rebuilds its buckets after the first step.
        model.zero_grad()
        model(x.chunk(ranks)[rank]).square().mean().backward()
        assert_near([each.grad for each in model.parameters()], expected)


def check_expert_parallel(rank, ranks, tokens, lowest, highest):
    """Rank r has tokens[r] tokens, which choose among the ids from `lowest` up to `highest`."""
    x, _, gate_up, down = moe_inputs(sum(tokens), EXPERTS)
    choices = torch.randint(lowest, highest, (len(x), 2))
    gates, cotangent = leaf(len(x), 2), torch.randn_like(x)
    whole = eager_experts(x, choices, gates, gate_up, down)
    expected = [whole, *torch.autograd.grad(whole, [x, gates, gate_up, down], cotangent)]

    def share(tensors, weights):
        return [each.split(tokens)[rank] for each in tensors] + [
            each.chunk(ranks)[rank] for each in weights
        ]

    choices, cotangent, *leaves = share([choices, cotangent, x, gates], [gate_up, down])
    x, gates, *weights = leaves
    result = expert_parallel(
        lambda *rows: experts(*rows, *weights), x, choices, gates, num_experts=EXPERTS
    )
    found = [result, *torch.autograd.grad(result, leaves, cotangent)]
    assert_near(found, share(expected[:3], expected[3:]))


class ShardedLayer(torch.nn.Module):
    def __init__(self, weights, group):
        super().__init__()
        self.router, self.gate_up, self.down = (
            torch.nn.Parameter(each.detach().clone()) for each in weights
        )
        self.group = group

    def forward(self, x):
        def local(*rows):
            return experts(*rows, self.gate_up, self.down)

        best, choices = (x @ self.router.T).softmax(-1).topk(2)
        routed = x, choices, best / best.sum(-1, keepdim=True)
        return expert_parallel(local, *routed, num_experts=EXPERTS, group=self.group)


def use_ddp(layer, ignored):
    layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    return torch.nn.parallel.DistributedDataParallel(layer)


def use_fsdp(layer, ignored):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    return fully_shard(layer, mesh=mesh, ignored_params=ignored)


def check_both_kinds(rank, ranks, wrap, group):
    """The gradients of two batches add up."""
    x, *weights = moe_inputs(5 * ranks, EXPERTS)
    router, *whole = torch.autograd.grad(2 * eager_moe(x, *weights).square().mean(), weights)
    layer = ShardedLayer(weights, group)
    mine = [layer.gate_up, layer.down]
    model = wrap(layer, shard_experts(layer, mine, num_experts=EXPERTS, group=group))
    for _ in range(2):
        model(x.chunk(ranks)[rank]).square().mean().backward()
    found = layer.router.grad.full_tensor() if wrap is use_fsdp else layer.router.grad
    shares = [each.chunk(dist.get_world_size(group))[dist.get_rank(group)] for each in whole]
    assert_near([found, *(each.grad for each in mine)], [router, *shares])


def check_mixed_experts_are_refused(rank, ranks, wrap):
    x, router, *weights = moe_inputs(5, EXPERTS)
    model = wrap(ShardedLayer([router, *(each.chunk(ranks)[rank] for each in weights)], None), None)
    with pytest.raises(gradfuse.Error, match="shard_experts"):
        model(x)


class Scaled(torch.nn.Module):
    """Its weights fill several of DDP's buckets."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (torch.nn.Linear(600, 600) for _ in range(2))
        self.activation, self.is_doubled = torch.nn.Tanh(), False
        self.fused = gradfuse.jit(lambda layer, x: layer.compute(x))

    def compute(self, x):
        y = self.second(self.activation(self.first(x)))
        return y * 2 if self.is_doubled else y

    def forward(self, x):
        return self.fused(self, x)


def check_wrapped_modules_are_guarded(wrap):
    layer, x = Scaled(), torch.randn(2, 600)
    expected, model = layer.compute(x), wrap(layer)
    for factor in (1, 2):
        layer.is_doubled = factor == 2
        result = model(x)
        result.sum().backward()
        assert_near([result], [expected * factor])
        assert layer.fused._trace_count == factor, "each trace is one program"


class Deep(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(256, 256, bias=False) for _ in range(6))
        self.fused = gradfuse.jit(lambda model, x: model.compute(x))

    def compute(self, x):
        for layer in self.layers:
            x = layer(x).tanh()
        return x

    def forward(self, x):
        return self.fused(self, x)


def check_deep_program(rank, ranks, is_ddp):
    """Three batches add up in place, and DDP sends a bucket while backward still has work to do."""
    layer, x, events = Deep(), torch.randn(3, ranks, 4, 256), []
    expected = torch.autograd.grad(layer.compute(x).sum() / ranks, list(layer.parameters()))
    if is_ddp:
        options = {"bucket_cap_mb": 0.25, "gradient_as_bucket_view": True}
        model = torch.nn.parallel.DistributedDataParallel(layer, **options)
        model.register_comm_hook(None, lambda _, bucket: send(bucket, events))
    else:
        model = use_fsdp(layer, None)
    for _ in range(2):  # DDP rebuilds its buckets after the first step.
        model.zero_grad()
        with model.no_sync() if is_ddp else without_fsdp_sync(model):
            for batch in x[:2]:
                model(batch[rank]).sum().backward()
        events.clear()
        with note_segments(events):
            model(x[2, rank]).sum().backward()
        found = [each.grad if is_ddp else each.grad.full_tensor() for each in layer.parameters()]
        assert_near(found, expected)
    assert "fresh" not in events
    if is_ddp:
        assert events[events.index("send") :].count("adding") >= 4


def send(bucket, events):
    events.append("send")
    return allreduce_hook(None, bucket)


@contextlib.contextmanager
def without_fsdp_sync(model):
    model.set_requires_gradient_sync(False)
    yield
    model.set_requires_gradient_sync(True)


def note_segments(events):
    run = gradfuse._step.CompiledStep.run_segment

    def note(step, segment, *args):
        makes_gradient = not set(segment.makes).isdisjoint(step.gradient_slots.values())
        events.append("fresh" if makes_gradient else "adding")
        return run(step, segment, *args)

    return mock.patch.object(gradfuse._step.CompiledStep, "run_segment", note)


def check_sharded_head(rank, ranks):
    """Its 13 rows do not divide among the ranks."""
    head, x, labels = torch.nn.Linear(16, 13), leaf(3 * ranks, 16), torch.randint(13, [3 * ranks])
    expected = torch.autograd.grad(F.cross_entropy(head(x), labels), [head.weight, head.bias])
    use_fsdp(head, None)
    x, labels = x.chunk(ranks)[rank], labels.chunk(ranks)[rank]
    gradfuse.linear_cross_entropy(x, head.weight, labels, bias=head.bias).backward()
    assert head.weight.grad.placements == head.weight.placements
    assert_near([each.grad.full_tensor() for each in head.parameters()], expected)
    with pytest.raises(gradfuse.Error, match=r"'w'.* DTensor"):
        gradfuse.jit(lambda x, w: x @ w.T)(x, head.weight)


def check_refusal(choice, num_experts, message):
    inputs = leaf(1, 16), torch.full((1, 2), choice), leaf(1, 2)
    with pytest.raises(gradfuse.Error, match=message):
        expert_parallel(experts, *inputs, num_experts=num_experts)


def main():
    dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=5))
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    check_data_parallel(rank, ranks)
    uneven = [5 + 3 * each for each in range(ranks)]
    check_expert_parallel(rank, ranks, uneven, 0, EXPERTS)
    # Only the first rank receives rows, and some slots are dropped.
    check_expert_parallel(rank, ranks, uneven, -1, 2)
    # The first rank neither sends nor receives.
    check_expert_parallel(rank, ranks, [0, *uneven[1:]], EXPERTS // 2, EXPERTS)
    # No rank has a token.
    check_expert_parallel(rank, ranks, [0] * ranks, 0, EXPERTS)
    pair, _ = dist.new_subgroups(2)
    for wrap in use_ddp, use_fsdp:
        check_both_kinds(rank, ranks, wrap, pair)
        check_mixed_experts_are_refused(rank, ranks, wrap)
    check_sharded_head(rank, ranks)
    for is_ddp in True, False:
        check_deep_program(rank, ranks, is_ddp)
    check_wrapped_modules_are_guarded(partial(use_fsdp, ignored=None))
    check_wrapped_modules_are_guarded(
        partial(torch.nn.parallel.DistributedDataParallel, bucket_cap_mb=1)
    )
    check_refusal(EXPERTS, EXPERTS, "found 8")
    check_refusal(0, 7, "a multiple of")
    dist.barrier()
    print(f"rank {rank} matches", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
