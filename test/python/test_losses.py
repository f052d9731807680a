"""Each head against its formula in eager PyTorch, and against TRL's loss of that name."""

import math
import re
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import trl
from layers import ROOT, assert_near, assert_same_step, leaf
from trl.trainer.utils import entropy_from_logits, selective_log_softmax

import gradfuse
from gradfuse import losses

CLASSES = 50


def make_head(*shape, width=16, dtype=torch.float32):
    """Each sequence starts with a prompt, and the last has nothing else."""
    labels = torch.randint(CLASSES, shape)
    labels[..., :2] = labels[-1] = -100
    return leaf(*shape, width, dtype=dtype), leaf(CLASSES, width, scale=0.4, dtype=dtype), labels


def pick(hidden, weight, labels, temperature=1.0):
    logits = F.linear(hidden, weight).float()
    return selective_log_softmax(logits, labels.clamp(min=0), temperature, labels != -100)


def test_token_logprobs(compilations):
    def ours(hidden, weight, labels):
        return torch.stack(losses.token_logprobs(hidden, weight, labels, 0.7, entropy=True))

    def formula(hidden, weight, labels):
        logits = F.linear(hidden, weight) / 0.7
        entropy = torch.distributions.Categorical(logits=logits).entropy()
        return torch.stack([-F.cross_entropy(logits, labels, reduction="none"), entropy])

    def in_trl(hidden, weight, labels):
        entropy = entropy_from_logits(F.linear(hidden, weight) / 0.7)
        return torch.stack([pick(hidden, weight, labels, 0.7), entropy])

    for tokens in (9, 30):
        for reference in (formula, in_trl):
            assert_same_step(ours, reference, make_head(tokens))
    assert len(compilations) == 1


def test_16_bits_give_f32():
    inputs = make_head(3, 8, dtype=torch.bfloat16)
    assert losses.token_logprobs(*inputs).dtype == torch.float32
    assert_same_step(losses.token_logprobs, pick, inputs, 0.02)


def mock_trainer(**settings):
    """TRL has these losses only as methods of its trainers."""
    trainer = mock.MagicMock(aux_loss_enabled=False, **settings)
    trainer.accelerator.gather = trainer.accelerator.gather_for_metrics = lambda x: x
    trainer.accelerator.reduce = lambda x, reduction: x
    return trainer


def test_dpo():
    def ours(hidden, weight, labels):
        return losses.dpo(hidden, weight, labels, reference, 0.3)[0]

    def formula(hidden, weight, labels):
        chosen, rejected = (pick(hidden, weight, labels).sum(1) - reference).chunk(2)
        return -F.logsigmoid(0.3 * (chosen - rejected)).mean()

    def in_trl(hidden, weight, labels):
        trainer = mock_trainer(
            beta=0.3, ld_alpha=None, use_weighting=False, precompute_ref_logps=True
        )
        trainer.f_divergence_type, trainer.loss_types = "reverse_kl", ["sigmoid"]
        trainer.loss_weights, trainer.model.training = [1.0], False
        unused = dict.fromkeys(["entropy", "mean_logits", "is_top1"], labels > 0)
        outputs = SimpleNamespace(log_probs=pick(hidden, weight, labels), **unused)
        ids = F.pad(labels, [1, 0])
        batch = {"input_ids": ids, "completion_mask": ids != -100}
        batch["ref_chosen_logps"], batch["ref_rejected_logps"] = reference.chunk(2)
        return trl.DPOTrainer._compute_loss(trainer, lambda **_: outputs, batch, False)

    for shape in [(4, 7), (6, 7)]:
        inputs = make_head(*shape)
        reference = pick(*inputs).detach().sum(1) + 3 * torch.randn(shape[0])
        for expected in (formula, in_trl):
            assert_same_step(ours, expected, inputs)
    rewards = losses.dpo(*inputs, reference, 0.3)[1]
    assert_near([rewards], [0.3 * (pick(*inputs).sum(1) - reference)])
    assert not rewards.requires_grad


@pytest.mark.parametrize("is_on_policy", [False, True])
def test_grpo(is_on_policy):
    inputs, advantages = make_head(4, 9), torch.tensor([1.0, -0.5, 2.0, 1.0])
    is_scored, beta = inputs[2] != -100, 0.0 if is_on_policy else 0.1
    old, reference = pick(*inputs, 0.8).detach() + 0.4 * torch.randn(2, 4, 9)

    def ours(*head):
        # What a position that is left out holds does not matter.
        given = [] if is_on_policy else [x.where(is_scored, math.nan) for x in (old, reference)]
        return losses.grpo(*head, advantages, *given, epsilon_high=0.3, beta=beta, temperature=0.8)

    def formula(*head):
        new = pick(*head, 0.8)
        ratio = (new - (new.detach() if is_on_policy else old)).exp()
        gain = torch.min(*(each * advantages[:, None] for each in (ratio, ratio.clamp(0.8, 1.3))))
        terms = beta * ((reference - new).exp() - (reference - new) - 1) - gain
        return (
            sum(x[keep].mean() for x, keep in zip(terms, is_scored, strict=True) if keep.any()) / 4
        )

    def in_trl(*head):
        trainer = mock_trainer(beta=beta, epsilon_low=0.2, epsilon_high=0.3, loss_type="grpo")
        trainer.configure_mock(
            top_entropy_quantile=1.0, use_vllm=False, _entropy_bonus_enabled=False
        )
        trainer.off_policy_mask_threshold, trainer.importance_sampling_level = None, "token"
        trainer.args.delta = trainer.args.use_bias_correction_kl = trainer.model.training = None
        trainer._get_per_token_logps_and_entropies.return_value = pick(*head, 0.8), old, None
        batch = dict.fromkeys(["prompt_ids", "prompt_mask", "completion_ids"], head[2])
        batch |= {"completion_mask": is_scored.int(), "advantages": advantages}
        batch |= {
            "old_per_token_logps": None if is_on_policy else old,
            "ref_per_token_logps": reference,
        }
        return trl.GRPOTrainer._compute_loss(trainer, None, batch)

    for expected in (formula, in_trl):
        assert_same_step(ours, expected, inputs)


@pytest.mark.filterwarnings("ignore:You are importing from 'trl.experimental'")
@pytest.mark.parametrize("beta", [0.0, 0.3, 1.0])
def test_distill(beta):
    from trl.experimental.gkd import GKDTrainer

    inputs, teacher = make_head(3, 6), make_head(3, 6, width=24)[:2]

    def ours(hidden, weight, labels):
        return losses.distill(hidden, weight, *teacher, labels, beta=beta, temperature=2.0)

    def formula(hidden, weight, labels):
        q, p = ((F.linear(*x) / 2)[labels != -100].softmax(-1) for x in [(hidden, weight), teacher])
        mixture = beta * p + (1 - beta) * q
        pairs = {0: [(1, p, q)], 1: [(1, q, p)]}.get(
            beta, [(beta, p, mixture), (1 - beta, q, mixture)]
        )
        return sum(share * (a * (a / b).log()).sum(-1).mean() for share, a, b in pairs)

    def in_trl(hidden, weight, labels):
        logits = F.linear(hidden, weight), F.linear(*teacher)
        return GKDTrainer.generalized_jsd_loss(*logits, labels, beta, 2.0)

    for expected in (formula, in_trl):
        assert_same_step(ours, expected, inputs)
    ours(*inputs).backward()
    assert [each.grad for each in teacher] == [None, None]


@pytest.mark.parametrize("count", [4, 20])
def test_distill_top_k(count):
    inputs = make_head(3, 6)
    scores, ids = torch.randn(3, 6, CLASSES).topk(count)
    scores[0, :, -1] = -math.inf
    ids[inputs[2] == -100] = -1

    def ours(hidden, weight, labels):
        return losses.distill_top_k(hidden, weight, ids, scores, labels, temperature=2.0)

    def formula(hidden, weight, labels):
        keep = labels != -100
        teacher = torch.zeros(keep.sum(), CLASSES).scatter(
            1, ids[keep], (scores[keep] / 2).softmax(-1)
        )
        student = (F.linear(hidden, weight)[keep] / 2).log_softmax(-1)
        return F.kl_div(student, teacher, reduction="batchmean")

    assert_same_step(ours, formula, inputs)


def test_the_readmes_dpo_is_this_one():
    scope = {"gradfuse": gradfuse, "F": F}
    exec(re.search(r"@gradfuse.jit\ndef dpo[^`]*", (ROOT / "README.md").read_text())[0], scope)
    inputs = [*make_head(4, 7), torch.randn(4)]
    assert_same_step(scope["dpo"], lambda *args: losses.dpo(*args)[0], inputs)


def test_no_head_holds_all_of_its_logits():
    hidden, weight = leaf(4, 1024, 16), leaf(49152, 16)
    labels, each = torch.zeros(4, 1024, dtype=torch.int64), torch.zeros(4)
    top = labels[..., None].expand(-1, -1, 32)
    for head, arguments in [
        (losses.token_logprobs, (labels, 1.0, True)),
        (losses.dpo, (labels, each)),
        (losses.grpo, (labels, each)),
        (losses.distill, (leaf(4, 1024, 24), leaf(49152, 24), labels)),
        (losses.distill_top_k, (top, top.float(), labels)),
    ]:
        text = head.explain(hidden, weight, *arguments)
        assert " chunks)" in text
        assert "is not computed a chunk" not in text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda h, w, y: losses.token_logprobs(h, w, y[:, 1:]),
            r"'labels'.*\[3, 5\], found \[3, 4\]",
        ),
        (lambda h, w, y: losses.token_logprobs(h, w.T, y), r"'weight'.*found \[16, 50\]"),
        (lambda h, w, y: losses.token_logprobs(h, w, y, 0.0), "'temperature'.* found 0.0"),
        (lambda h, w, y: losses.token_logprobs(h, w, y * 0 + 50), r"\[0, 50\), found 50"),
        (lambda h, w, y: losses.dpo(h, w, y, torch.ones(3)), "pairs of sequences, found 3"),
        (lambda h, w, y: losses.grpo(h, w, y, torch.ones(3, 1)), r"'advantages'.*found \[3, 1\]"),
        (
            lambda h, w, y: losses.grpo(h, w, y, torch.ones(3), beta=0.1),
            "needs 'reference_logprobs'",
        ),
        (lambda h, w, y: losses.distill(h, w, h, w[:1], y), r"'teacher_weight'.*found \[1, 16\]"),
        (lambda h, w, y: losses.distill(h, w, h, w, y, beta=2.0), "from 0 to 1, found 2.0"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(gradfuse.Error, match=message):
        call(*make_head(3, 5))
