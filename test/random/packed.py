#!/usr/bin/env python3
"""Invents formats of packed weights, and checks their answers and that none is unpacked in memory.

A program depends on its seed alone. It is a gated MLP, dense or of experts, with adapters or not.
"""

import random
import sys

import seeds
from respell import Program

TOKENS = "?"
# The widths of the second program, whose weights dwarf its other tensors.
LARGE = 32


class Packed(Program):
    def __init__(self, seed, factor=1):
        super().__init__()
        self.random = random.Random(seed)
        self.tokens = [f"--tokens={21 if factor == 1 else 4}"]
        self.element = self.pick("bf16", "bf16", "f16", "f32")
        self.groups = self.pick((), (3,))
        # Only a format of one byte an element can have rows of any length.
        self.is_odd = self.chance(0.2)
        widths = (20, 50, 67) if self.is_odd else (32, 64, 96, 160)
        self.text = self.build(factor * self.pick(*widths), factor * self.pick(*widths))

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def given(self, shape, element, attribute=""):
        name = f"a{len(self.arguments)}"
        return self.argument(name, shape, element, f'gf.name = "{name}"{attribute}')

    def scale(self, x, factor):
        return self.op("mul", x, self.number(f"{factor:.6e}", x[2]))

    def values(self, shape):
        """f32 numbers of about 1."""
        if self.is_odd or self.chance(0.3):
            kind = self.pick("i8", "f8E4M3FN", "f8E5M2")
            values = self.cast(self.given(shape, kind), "f32")
            return self.scale(values, 1 / 64) if kind == "i8" else values
        bits, (word, size) = self.pick(1, 2, 4, 4, 4, 8), self.pick(("ui8", 8), ("i32", 32))
        words = self.given((*shape[:-1], shape[-1] * bits // size), word)
        text = f"bits = {bits}" + ", high_first" * self.chance(0.5)
        codes = self.op("unpack", words, shape=shape, element="i32", attributes=text)
        if self.chance(0.6):
            table = self.given((2**bits,), self.pick("f32", "bf16"))
            return self.cast(self.op("lookup", table, codes, shape=shape), "f32")
        centred = self.op("sub", self.cast(codes, "f32"), self.number(2 ** (bits - 1) - 0.5, "f32"))
        return self.scale(centred, 2 ** (1 - bits))

    def scales(self, shape):
        kind = self.pick("f32", "bf16", "exponents", "packed")
        if kind == "exponents":
            biased = self.cast(self.given(shape, "ui8"), "f32")
            return self.op("exp2", self.op("sub", biased, self.number(124.0, "f32")))
        if kind == "packed":
            codes = self.cast(self.given(shape, "ui8"), "i32")
            return self.op("lookup", self.given((256,), "f32"), codes, shape=shape)
        return self.cast(self.given(shape, kind), "f32")

    def stored(self, rows, columns):
        down, across = (1, columns) if self.is_odd else (self.pick(1, 1, 16), self.pick(4, 16, 32))
        blocks = (*self.groups, rows // down, down, columns // across, across)
        values = self.view(self.values((*self.groups, rows, columns)), *blocks)
        scaled = self.op("mul", values, self.scales((*blocks[:-3], 1, blocks[-2], 1)))
        return self.cast(self.view(scaled, *self.groups, rows, columns), self.element)

    def weight(self, outputs, inputs):
        if self.chance(0.7):
            return self.stored(outputs, inputs)
        text = f"permutation = array<i64: {'0, 2, 1' if self.groups else '1, 0'}>"
        shape = (*self.groups, outputs, inputs)
        return self.op("transpose", self.stored(inputs, outputs), shape=shape, attributes=text)

    def apply(self, x, weight):
        shape = (TOKENS, weight[1][-2])
        if self.groups:
            return self.op("grouped_gemm", x, weight, self.offsets, shape=shape)
        return self.op("linear", x, weight, shape=shape)

    def layer(self, x, outputs):
        inputs, rank = x[1][1], self.pick(2, 4)
        weight, adapter = self.weight(outputs, inputs), self.pick("none", "beside", "merged")
        if adapter != "none":
            a = self.given((*self.groups, rank, inputs), self.element, ", gf.grad")
            b = self.given((*self.groups, outputs, rank), self.element, ", gf.grad = f32")
        if adapter == "merged" and self.element != "f16" and min(inputs, outputs) >= 8 * rank:
            change = self.scale(self.op("matmul", b, a, shape=weight[1]), 0.5)
            weight = self.op(self.pick("add", "sub"), weight, change)
        y = self.apply(x, weight)
        if adapter == "beside":
            y = self.op("add", y, self.scale(self.apply(self.apply(x, a), b), 2))
        return self.scale(y, 1 / 16)

    def build(self, width, hidden):
        x = self.given((TOKENS, width), self.element, ", gf.grad")
        self.offsets = self.groups and self.given((4,), "i32")
        if self.chance(0.5):
            active = self.op("silu_mul", self.layer(x, 2 * hidden), shape=(TOKENS, hidden))
        else:
            active = self.op("swiglu", self.layer(x, hidden), self.layer(x, hidden))
        self.elements = width * hidden
        return self.finish(out=self.layer(active, width))


def test(tools, seed):
    tools.check(Packed(seed))
    if tools.is_cpu:
        large = Packed(seed, LARGE)
        tools.limit_memory(large, large.elements)


if __name__ == "__main__":
    sys.exit(seeds.main(__doc__, Packed, test))
