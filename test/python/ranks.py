"""Run by torchrun. Each rank compares its share with what one process computes."""

import datetime

import torch
import torch.distributed as dist
from layers import assert_near, eager_experts, eager_moe, experts, leaf, moe, moe_inputs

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
    check_refusal(EXPERTS, EXPERTS, "found 8")
    check_refusal(0, 7, "a multiple of")
    dist.barrier()
    print(f"rank {rank} matches", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
