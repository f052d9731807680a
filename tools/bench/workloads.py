"""What the benchmarks run, at any size: each program, its inputs and its GEMMs."""

import math
import re
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Normal(NamedTuple):
    """An input of the workload's float type. It gets a gradient, unless frozen or a cotangent."""

    shape: tuple[int, ...]
    deviation: float = 1.0


class Bytes(NamedTuple):
    shape: tuple[int, ...]


class Labels(NamedTuple):
    length: int
    classes: int


Inputs = dict[str, Normal | Labels | Bytes]
# The inputs of these names get no gradient.
FROZEN = ("frozen", "scales", "table")


class Gemm(NamedTuple):
    """`batch` GEMMs of [m, k] by [k, n], with each operand as it lies in memory."""

    phase: str
    batch: int
    m: int
    n: int
    k: int
    transpose_a: bool = False
    transpose_b: bool = False

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k


def linear_gemms(batch: int, rows: int, inputs: int, outputs: int) -> list[Gemm]:
    """y = x wᵀ, and the gradients of x and of w."""
    return [
        Gemm("forward", batch, rows, outputs, inputs, transpose_b=True),
        Gemm("backward", batch, rows, inputs, outputs),
        Gemm("backward", batch, outputs, inputs, rows, transpose_a=True),
    ]


@dataclass(frozen=True)
class Workload(ABC):
    """A program with one result, `out`, for any number of tokens."""

    type: str
    tokens: int
    # Whether the tokens come as a batch of sequences, on two dynamic axes.
    in_sequences: bool = field(default=False, kw_only=True)

    @property
    def token_axes(self) -> str:
        return "?x?" if self.in_sequences else "?"

    @abstractmethod
    def program(self) -> str: ...

    @abstractmethod
    def inputs(self) -> Inputs: ...

    def gemms(self) -> list[Gemm]:
        """The GEMMs that a step cannot do without. Rates count these alone."""
        return []

    def flops(self, part: str = "step") -> int:
        return sum(each.flops for each in self.gemms() if part in ("step", each.phase))

    def output_bytes(self) -> int:
        """Each float input has a gradient of its size, and each cotangent a result."""
        floats = [
            s for name, s in self.inputs().items() if isinstance(s, Normal) and name not in FROZEN
        ]
        return sum(math.prod(spec.shape) for spec in floats) * (4 if self.type == "f32" else 2)

    def tensor(self, *shape: int | str) -> str:
        return f"tensor<{'x'.join(map(str, shape))}x{self.type}>"


@dataclass(frozen=True)
class Moe(Workload):
    """examples/moe.mlir at other sizes. Its router is timed, but adds nothing to `flops`."""

    width: int
    hidden: int
    experts: int
    chosen: int

    def program(self) -> str:
        aliases = {
            "tokens": self.tensor("?", self.width),
            "both": self.tensor("?", 2 * self.hidden),
            "hidden": self.tensor("?", self.hidden),
            "router": self.tensor(self.experts, self.width),
            "gate_up": self.tensor(self.experts, 2 * self.hidden, self.width),
            "down": self.tensor(self.experts, self.width, self.hidden),
            "scores": f"tensor<?x{self.experts}xf32>",
            "gates": f"tensor<?x{self.chosen}xf32>",
            "choices": f"tensor<?x{self.chosen}xi32>",
            "offsets": f"tensor<{self.experts + 1}xi32>",
        }
        text = (ROOT / "examples/moe.mlir").read_text()
        for name, type_ in aliases.items():
            text = re.sub(rf"(?m)^!{name} = .*$", f"!{name} = {type_}", text)
        text = re.sub(r"\bk\(\d+\)", f"k({self.chosen})", text)
        text = re.sub(r"\bnum_experts\(\d+\)", f"num_experts({self.experts})", text)
        if not self.in_sequences:
            return text
        return f"""!x = {self.tensor(self.token_axes, self.width)}
{text.replace("func.func @moe", "func.func private @moe")}
func.func @sequences(%x: !x {{gf.grad}}, %router: !router {{gf.grad}},
    %gate_up: !gate_up {{gf.grad}}, %down: !down {{gf.grad}}) -> (!x {{gf.name = "out"}}) {{
  %rows = gf.reshape %x : (!x) -> !tokens
  %y = call @moe(%rows, %router, %gate_up, %down) : (!tokens, !router, !gate_up, !down) -> !tokens
  %out = gf.reshape %y : (!tokens) -> !x
  return %out : !x
}}"""

    def inputs(self) -> Inputs:
        return {
            "x": Normal((self.tokens, self.width)),
            "router": Normal((self.experts, self.width), self.width**-0.5),
            "gate_up": Normal((self.experts, 2 * self.hidden, self.width), self.width**-0.5),
            "down": Normal((self.experts, self.width, self.hidden), self.hidden**-0.5),
            "grad.out": Normal((self.tokens, self.width)),
        }

    def gemms(self) -> list[Gemm]:
        rows = self.tokens * self.chosen // self.experts
        return [
            *linear_gemms(self.experts, rows, self.width, 2 * self.hidden),
            *linear_gemms(self.experts, rows, self.hidden, self.width),
        ]


@dataclass(frozen=True)
class Head(Workload):
    """A language model's head and its cross-entropy."""

    width: int
    classes: int

    def program(self) -> str:
        return f"""
!x = {self.tensor(self.token_axes, self.width)}
!head = {self.tensor(self.classes, self.width)}
!logits = tensor<{self.token_axes}x{self.classes}xf32>
!labels = tensor<{self.token_axes}xi64>
!rows = tensor<?x{self.classes}xf32>
func.func @head(%x: !x {{gf.grad}}, %head: !head {{gf.grad}}, %labels: !labels)
    -> (tensor<f32> {{gf.name = "out"}}) {{
  %logits = gf.linear %x, %head : (!x, !head) -> !logits
  %rows = gf.reshape %logits : (!logits) -> !rows
  %targets = gf.reshape %labels : (!labels) -> tensor<?xi64>
  %loss = gf.cross_entropy %rows, %targets : (!rows, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}}"""

    def inputs(self) -> Inputs:
        return {
            "x": Normal((self.tokens, self.width)),
            "head": Normal((self.classes, self.width), self.width**-0.5),
            "labels": Labels(self.tokens, self.classes),
        }

    def gemms(self) -> list[Gemm]:
        return linear_gemms(1, self.tokens, self.width, self.classes)


@dataclass(frozen=True)
class Linear(Workload):
    width: int

    def program(self) -> str:
        return f"""
!x = {self.tensor("?", self.width)}
!w = {self.tensor(self.width, self.width)}
func.func @linear(%x: !x {{gf.grad}}, %weight: !w {{gf.grad}}) -> (!x {{gf.name = "out"}}) {{
  %out = gf.linear %x, %weight : (!x, !w) -> !x
  return %out : !x
}}"""

    def inputs(self) -> Inputs:
        return {
            "x": Normal((self.tokens, self.width)),
            "weight": Normal((self.width, self.width), self.width**-0.5),
            "grad.out": Normal((self.tokens, self.width)),
        }

    def gemms(self) -> list[Gemm]:
        return linear_gemms(1, self.tokens, self.width, self.width)


@dataclass(frozen=True)
class FrozenExperts(Workload):
    """One grouped GEMM. If packed, its weights are as in NF4: 4-bit codes, a table and scales."""

    width: int
    experts: int
    is_packed: bool = True

    def program(self) -> str:
        rows, blocks = (self.experts, self.width), self.width // 64
        weights = "%bytes: !bytes, %scales: !scales, %table: !table"
        decoding = """
  %codes = gf.unpack %bytes bits(4) high_first : (!bytes) -> !codes
  %values = gf.lookup %table, %codes : (!table, !codes) -> !blocks
  %scaled = gf.mul %values, %scales : (!blocks, !scales) -> !blocks
  %frozen = gf.reshape %scaled : (!blocks) -> !w"""
        return f"""
!x = {self.tensor("?", self.width)}
!w = {self.tensor(*rows, self.width)}
!bytes = tensor<{self.experts}x{self.width}x{blocks}x32xui8>
!codes = tensor<{self.experts}x{self.width}x{blocks}x64xi32>
!blocks = {self.tensor(*rows, blocks, 64)}
!scales = {self.tensor(*rows, blocks, 1)}
!table = {self.tensor(16)}
!offsets = tensor<{self.experts + 1}xi32>
func.func @experts(%x: !x {{gf.grad}}, %choices: tensor<?xi64>,
    {weights if self.is_packed else "%frozen: !w"}) -> (!x {{gf.name = "out"}}) {{
  {decoding if self.is_packed else ""}
  %experts = gf.reshape %choices : (tensor<?xi64>) -> tensor<?x1xi64>
  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts({self.experts})
      : (tensor<?x1xi64>) -> (!offsets, tensor<?xi32>, tensor<?x1xi32>)
  %out = gf.grouped_gemm %x, %frozen, %offsets : (!x, !w, !offsets) -> !x
  return %out : !x
}}"""

    def inputs(self) -> Inputs:
        rows, deviation = (self.experts, self.width), self.width**-0.5
        inputs: Inputs = {
            "x": Normal((self.tokens, self.width)),
            "choices": Labels(self.tokens, self.experts),
            "grad.out": Normal((self.tokens, self.width)),
        }
        if not self.is_packed:
            return inputs | {"frozen": Normal((*rows, self.width), deviation)}
        return inputs | {
            "bytes": Bytes((*rows, self.width // 64, 32)),
            "scales": Normal((*rows, self.width // 64, 1), deviation),
            "table": Normal((16,)),
        }

    def gemms(self) -> list[Gemm]:
        return linear_gemms(self.experts, self.tokens // self.experts, self.width, self.width)[:2]


@dataclass(frozen=True)
class SwiGlu(Workload):
    hidden: int

    def program(self) -> str:
        return f"""
!both = {self.tensor(self.token_axes, 2 * self.hidden)}
!out = {self.tensor(self.token_axes, self.hidden)}
func.func @swiglu(%x: !both {{gf.grad}}) -> (!out {{gf.name = "out"}}) {{
  %out = gf.silu_mul %x : (!both) -> !out
  return %out : !out
}}"""

    def inputs(self) -> Inputs:
        return {
            "x": Normal((self.tokens, 2 * self.hidden)),
            "grad.out": Normal((self.tokens, self.hidden)),
        }


@dataclass(frozen=True)
class CrossEntropy(Workload):
    classes: int

    def program(self) -> str:
        return f"""
!logits = {self.tensor("?", self.classes)}
func.func @cross_entropy(%logits: !logits {{gf.grad}}, %labels: tensor<?xi64>)
    -> (tensor<f32> {{gf.name = "out"}}) {{
  %loss = gf.cross_entropy %logits, %labels : (!logits, tensor<?xi64>) -> tensor<f32>
  return %loss : tensor<f32>
}}"""

    def inputs(self) -> Inputs:
        return {
            "logits": Normal((self.tokens, self.classes)),
            "labels": Labels(self.tokens, self.classes),
        }


@dataclass(frozen=True)
class Attention(Workload):
    """Causal attention on one sequence, in which a token sees at most `window` tokens."""

    heads: int
    width: int
    window: int | None = None

    def program(self) -> str:
        return f"""
!heads = {self.tensor(1, self.heads, "?", self.width)}
!pairs = tensor<1x{self.heads}x?x?xf32>
!rounded = {self.tensor(1, self.heads, "?", "?")}
!rows = tensor<1x1x?x1xi32>
!columns = tensor<1x1x1x?xi32>
!ages = tensor<1x1x?x?xi32>
!mask = tensor<1x1x?x?xi1>
func.func @attention(%q: !heads {{gf.grad}}, %k: !heads {{gf.grad}}, %v: !heads {{gf.grad}})
    -> (!heads {{gf.name = "out"}}) {{
  %products = gf.matmul %q, %k transpose_rhs : (!heads, !heads) -> !pairs
  %scale = gf.constant dense<{self.width**-0.5:.9e}> : tensor<f32>
  %scores = gf.mul %products, %scale : (!pairs, tensor<f32>) -> !pairs
  %i = gf.positions %scores axis(2) : (!pairs) -> !rows
  %j = gf.positions %scores axis(3) : (!pairs) -> !columns
  %never = gf.constant dense<0xFF800000> : tensor<f32>
  %is_past = gf.compare %i, %j predicate<ge> : (!rows, !columns) -> !mask
  %causal = gf.select %is_past, %scores, %never : (!mask, !pairs, tensor<f32>) -> !pairs
  %age = gf.sub %i, %j : (!rows, !columns) -> !ages
  %window = gf.constant dense<{self.window or 0}> : tensor<i32>
  %is_near = gf.compare %age, %window predicate<lt> : (!ages, tensor<i32>) -> !mask
  %windowed = gf.select %is_near, %causal, %never : (!mask, !pairs, tensor<f32>) -> !pairs
  %p = gf.softmax {"%windowed" if self.window else "%causal"} : !pairs
  %rounded = gf.cast %p : (!pairs) -> !rounded
  %out = gf.matmul %rounded, %v : (!rounded, !heads) -> !heads
  return %out : !heads
}}"""

    def inputs(self) -> Inputs:
        spec = Normal((1, self.heads, self.tokens, self.width))
        return dict.fromkeys(("q", "k", "v", "grad.out"), spec)

    def gemms(self) -> list[Gemm]:
        """Two in forward and five in backward, over the mean number of keys that a token sees."""
        reach = min(self.window or self.tokens, self.tokens)
        keys = reach - reach * (reach - 1) // (2 * self.tokens)
        phases = 2 * ["forward"] + 5 * ["backward"]
        return [Gemm(phase, self.heads, self.tokens, keys, self.width) for phase in phases]


def compile_plan(build: Path, program: Path, plan: Path, *flags: str) -> None:
    tool = build / "bin/gradfuse-compile"
    subprocess.run([str(tool), str(program), "--grad", "-o", str(plan), *flags], check=True)
