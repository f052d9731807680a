"""Run by torchrun. Each rank compares its share with what one process computes."""

import datetime
from functools import partial

import torch
import torch.distributed as dist
from layers import assert_near, eager_experts, eager_moe, experts, leaf, moe, moe_inputs
from torch.utils.checkpoint import checkpoint

import gradfuse
from gradfuse.distributed import expert_parallel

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
    """Only the router is a parameter, so DDP leaves the experts alone."""

    def __init__(self, router, local, group):
        super().__init__()
        self.router, self.local, self.group = torch.nn.Parameter(router.detach()), local, group

    def forward(self, x):
        best, choices = (x @ self.router.T).softmax(-1).topk(2)
        routed = x, choices, best / best.sum(-1, keepdim=True)
        return expert_parallel(self.local, *routed, num_experts=EXPERTS, group=self.group)


def check_both_kinds(rank, ranks):
    """Each pair of ranks shares the experts, and the layer is checkpointed."""
    x, router, *weights = moe_inputs(5 * ranks, EXPERTS)
    expected = torch.autograd.grad(
        eager_moe(x, router, *weights).square().mean(), [router, *weights]
    )
    pair, _ = dist.new_subgroups(2)
    twins, _ = dist.new_subgroups_by_enumeration([list(range(at, ranks, 2)) for at in (0, 1)])
    mine = [each.chunk(2)[rank % 2].detach().requires_grad_() for each in weights]
    layer = ShardedLayer(router, lambda *rows: experts(*rows, *mine), pair)
    layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    model(x.chunk(ranks)[rank]).square().mean().backward()
    for each in mine:
        dist.all_reduce(each.grad, group=twins)
    found = [layer.router.grad, *(each.grad / ranks for each in mine)]
    assert_near(found, [expected[0], *(each.chunk(2)[rank % 2] for each in expected[1:])])


def check_refusal(choice, num_experts, message):
    inputs = leaf(1, 16), torch.full((1, 2), choice), leaf(1, 2)
    try:
        expert_parallel(experts, *inputs, num_experts=num_experts)
    except gradfuse.Error as error:
        assert message in str(error), error
    else:
        raise AssertionError(f"no error that says {message!r}")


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
    check_both_kinds(rank, ranks)
    check_refusal(EXPERTS, EXPERTS, "found 8")
    check_refusal(0, 7, "a multiple of")
    dist.barrier()
    print(f"rank {rank} matches", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
