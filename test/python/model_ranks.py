"""Run by torchrun. With `apply`, the ranks' gradients are those of one process without it."""

import copy
import datetime
import tempfile

import torch
import torch.distributed as dist
from layers import assert_near
from models import EXPERT_WEIGHTS, add_lora, build, find_reasons, make_batch, train_step
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import AutoModelForCausalLM

from gradfuse.transformers import ExpertsQuantization, apply


def use_ddp(model):
    """As Trainer sets it up, which passes the logits through an autograd.Function."""
    return torch.nn.parallel.DistributedDataParallel(apply(model), find_unused_parameters=True)


def shard(model, *others):
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for each in (*model.model.layers, *others, model):
        fully_shard(each, mesh=mesh, reshard_after_forward=True)
    return model


def use_fsdp(model):
    model.activation_checkpointing_enable()
    return shard(apply(model))


def use_fsdp_first(model):
    return apply(shard(model, model.lm_head))


def list_gradients(model):
    trained = (each.grad for each in model.parameters() if each.requires_grad)
    return [getattr(each, "full_tensor", each.clone)() for each in trained]


def check_packed(floats, whole, share):
    with tempfile.TemporaryDirectory() as folder:
        floats.save_pretrained(folder)  # Only the first rank writes.
        dist.broadcast_object_list(shared := [folder])
        nf4 = ExpertsQuantization("nf4")
        packed = AutoModelForCausalLM.from_pretrained(*shared, quantization_config=nf4)
        dist.barrier()
    packed = add_lora(packed, **EXPERT_WEIGHTS)
    _, *expected = train_step(copy.deepcopy(packed), whole)
    ddp = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(packed))
    for model in ddp, shard(packed.get_base_model()):
        model(**share).loss.backward()
        assert_near(list_gradients(model), expected, 1e-4)
        assert "experts" not in find_reasons(model)


def main():
    dist.init_process_group("gloo", timeout=datetime.timedelta(minutes=5))
    rank, ranks = dist.get_rank(), dist.get_world_size()
    stock = build("granitemoe", tie_word_embeddings=False, use_cache=False)
    whole = make_batch(2 * ranks)
    share = {name: each.chunk(ranks)[rank] for name, each in whole.items()}
    _, *expected = train_step(copy.deepcopy(stock), whole)
    for wrap in use_ddp, use_fsdp, use_fsdp_first:
        model = wrap(copy.deepcopy(stock))
        for _ in range(2):  # The gradients add up.
            output = model(**share)
            (output.loss / 2).backward()
        assert_near(list_gradients(model), expected, 1e-4)
        assert find_reasons(model) == {}
        assert not output.logits.source.is_read
        assert_near([output.logits], [stock(**share).logits], 1e-4)
    check_packed(stock, whole, share)
    dist.barrier()
    print(f"rank {rank} matches", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
