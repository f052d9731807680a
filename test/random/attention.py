#!/usr/bin/env python3
"""Spells attention at random, and checks its answers and that it keeps no scores.

A program depends on its seed alone. Its sizes are static or dynamic, and its rewrites are compared
with the unfused ops by `gradfuse-run --check`.
"""

import math
import random
import sys

import seeds
from respell import Program

LENGTHS = (1, 2, 7, 31, 64, 65, 100, 129, 200)
WIDTHS = (8, 8, 16, 20, 24, 32, 40, 64, 64, 72, 128, 256)
LONG = 8192
INFINITY = {"f32": "0xFF800000", "bf16": "0xFF80", "f16": "0xFC00"}


class Dynamic(int):
    """A size that is spelled `?`."""

    def __format__(self, _):
        return "?"


def broadcast(*shapes):
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes]
    return [
        max(sizes, key=lambda n: (isinstance(n, Dynamic), n != 1))
        for sizes in zip(*padded, strict=True)
    ]


class Attention(Program):
    def __init__(self, seed, length=None):
        super().__init__()
        self.random = random.Random(seed)
        pick = self.random.choice
        self.element = pick(["f32", "bf16", "bf16", "f16"])
        self.is_dynamic = self.chance(0.6)
        size = Dynamic if self.is_dynamic else int
        self.is_cross = self.chance(0.25)
        lengths = [pick(LENGTHS if self.is_dynamic else LENGTHS[3:]) for _ in range(2)]
        self.batch, self.groups, self.repeats = size(pick([1, 2])), pick([1, 2]), pick([1, 1, 3])
        self.m = size(length or lengths[0])
        self.n = size(length or lengths[1]) if self.is_cross else self.m
        self.width = pick(WIDTHS)
        self.value_width = pick([self.width, self.width, pick(WIDTHS)])
        # Whether the gradient of some argument has an element for each score.
        self.is_quadratic = False
        # Nothing else ties the two lengths together.
        self.has_documents = False
        self.text = self.build()

    def chance(self, probability):
        return self.random.random() < probability

    @property
    def tokens(self):
        sizes = [self.batch, self.m, *([] if self.has_documents else [self.n])]
        return [f"--tokens={'x'.join(str(int(n)) for n in sizes)}"] if self.is_dynamic else []

    def mix(self, op, *operands, element=None, attributes=""):
        like = operands[-1][2]
        values = [x if isinstance(x, tuple) else self.number(x, like) for x in operands]
        shape = broadcast(*(x[1] for x in values))
        return self.op(op, *values, shape=shape, element=element or like, attributes=attributes)

    def scale(self, x, factor):
        return self.mix("mul", f"{factor:.4f}", x)

    def compare(self, lhs, predicate, rhs):
        text = f"predicate = #gf.predicate<{predicate}>"
        return self.mix("compare", lhs, rhs, element="i1", attributes=text)

    def transpose(self, x, *order):
        text = f"permutation = array<i64: {', '.join(map(str, order))}>"
        return self.op("transpose", x, shape=[x[1][axis] for axis in order], attributes=text)

    def positions(self, x, axis):
        shape = [n if each == axis else 1 for each, n in enumerate(x[1])]
        return self.op("positions", x, shape=shape, element="i32", attributes=f"axis = {axis}")

    def row_total(self, op, x):
        text = "axes = array<i64: 4>, keep_dims"
        return self.op(op, x, shape=(*x[1][:-1], 1), attributes=text)

    def heads(self, name, length, repeats, width):
        """[batch, groups, repeats, length, width], from one of the layouts that models use."""
        asks = "gf.grad" if name == "v" or self.chance(0.85) else ""
        attribute = ", ".join(filter(None, [f'gf.name = "{name}"', asks]))
        if self.chance(0.3):
            shape = (self.batch, self.groups, repeats, length, width)
            return self.argument(name, shape, self.element, attribute)
        columns, skipped = self.groups * repeats * width, self.random.choice([0, 0, 4, 16])
        x = self.argument(name, (self.batch, length, skipped + columns), self.element, attribute)
        if skipped:
            x = self.slice(x, 2, skipped, skipped + columns)
        if self.chance(0.2):
            x = self.op("tanh", x)
        x = self.view(x, self.batch, length, self.groups, repeats, width)
        return self.transpose(x, 0, 2, 3, 1, 4)

    def make_mask(self, scores):
        """A mask that leaves each row a column, or None."""
        i, j = self.positions(scores, 3), self.positions(scores, 4)
        reach = self.number(self.random.choice([1, 5, 40, 70]), "i32")
        kinds = ["none", "causal", "causal", "prefix", "padding"]
        kind = self.random.choice(kinds + ["window", "band", "documents"] * (not self.is_cross))
        causal = self.compare(i, "ge", j) if self.chance(0.5) else self.compare(j, "le", i)
        false, true = self.number("false", "i1"), self.number("true", "i1")
        if kind == "window":
            near = self.compare(self.mix("sub", i, j), "lt", reach)
            return self.mix("select", causal, near, false)
        if kind == "band":
            after = self.compare(j, "gt", self.mix("sub", i, reach))
            return self.mix(
                "select", after, self.compare(j, "le", self.mix("add", i, reach)), false
            )
        if kind == "prefix":
            return self.mix("select", causal, true, self.compare(j, "lt", reach))
        if kind in ("padding", "documents"):
            noise = self.argument("noise", (self.batch, self.n), "f32", 'gf.name = "noise"')
            starts = self.cast(self.compare(noise, "gt", self.number("1.7", "f32")), "i32")
            document = self.op("cumsum", starts, attributes="axis = 1")
            keys = self.view(document, self.batch, 1, 1, 1, self.n)
            if kind == "documents":
                self.has_documents = True
                same = self.compare(self.view(document, self.batch, 1, 1, self.m, 1), "eq", keys)
                return self.mix("select", same, causal, false)
            zero = self.number(0, "i32")
            return self.mix(
                "select", self.compare(j, "eq", zero), true, self.compare(keys, "eq", zero)
            )
        return causal if kind == "causal" else None

    def learned(self, name, *shape, element):
        return self.argument(name, shape, element, f'gf.name = "{name}", gf.grad')

    def adjust(self, scores):
        element = scores[2]
        kind = self.random.choice(["none"] * 4 + ["cap", "alibi", "heat", "key_bias", "bias"])
        if kind == "cap":
            return self.scale(self.op("tanh", self.scale(scores, 0.5)), 2)
        if kind == "alibi":
            distance = self.mix("sub", self.positions(scores, 4), self.positions(scores, 3))
            slopes = self.learned("slopes", self.repeats, 1, 1, element=element)
            return self.mix(
                "add",
                scores,
                self.mix("mul", self.scale(self.cast(distance, element), 0.01), slopes),
            )
        if kind == "heat":
            return self.mix(
                "mul", scores, self.learned("heat", self.groups, 1, 1, 1, element=element)
            )
        if kind == "key_bias":
            return self.mix("add", scores, self.learned("bias", self.n, element=element))
        if kind == "bias":
            self.is_quadratic = True
            return self.mix(
                "add", scores, self.learned("bias", self.repeats, self.m, self.n, element=element)
            )
        return scores

    def normalise(self, x):
        kind = self.random.choice(["plain"] * 5 + ["by_hand", "by_log", "sink", "sigmoid"])
        if kind == "by_hand":
            top = self.op("stop_gradient", self.row_total("max", x))
            powers = self.op("exp", self.mix("sub", x, top))
            return self.mix("div", powers, self.row_total("sum", powers))
        if kind == "by_log":
            return self.op("exp", self.op("log_softmax", x))
        if kind == "sink":
            sinks = self.learned("sinks", self.repeats, 1, 1, element=x[2])
            column = self.mix("add", self.scale(self.cast(self.positions(x, 3), x[2]), 0), sinks)
            column = self.mix("add", column, self.scale(self.cast(self.positions(x, 0), x[2]), 0))
            column = self.mix("add", column, self.scale(self.cast(self.positions(x, 1), x[2]), 0))
            longer = type(self.n)(self.n + 1)
            pair, cut = self.random.choice(
                [
                    ((x, column), "start = 0, stop = -1"),
                    ((column, x), f"start = 1, stop = {2**63 - 1}"),
                ]
            )
            both = self.op("concat", *pair, shape=(*x[1][:-1], longer), attributes="axis = 4")
            weights = self.cast(self.op("softmax", both), self.random.choice(["f32", self.element]))
            return self.cast(
                self.op("slice", weights, shape=x[1], attributes=f"axis = 4, {cut}"), "f32"
            )
        return self.op("sigmoid" if kind == "sigmoid" else "softmax", x)

    def build(self):
        q = self.heads("q", self.m, self.repeats, self.width)
        k = self.heads("k", self.n, 1, self.width)
        v = self.heads("v", self.n, 1, self.value_width)
        shape, element = (*q[1][:-1], self.n), self.random.choice(["f32", "f32", self.element])
        if self.chance(0.5):
            scores = self.op(
                "matmul", q, k, shape=shape, element=element, attributes="transpose_rhs"
            )
        else:
            scores = self.op(
                "matmul", q, self.transpose(k, 0, 1, 2, 4, 3), shape=shape, element=element
            )
        scores = self.adjust(self.scale(scores, 1 / math.sqrt(self.width)))
        mask, never = self.make_mask(scores), self.number(INFINITY[element], element)
        if mask and self.chance(0.7):
            scores = self.mix("select", mask, scores, never)
        elif mask:
            scores = self.mix("add", scores, self.mix("select", mask, "0.0", never))
        weights = self.normalise(self.cast(scores, "f32"))
        if mask and self.chance(0.1):
            weights = self.mix("select", mask, weights, self.number("0.0", "f32"))
        weights = self.cast(weights, self.element)
        if self.chance(0.2):
            weights = self.op("dropout", weights, self.number(7, "i64"), attributes="p = 0.25")
        shape = (*q[1][:-1], self.value_width)
        out = self.op(
            "matmul", weights, v, shape=shape, element=self.random.choice(["f32", self.element])
        )
        results = {"out": self.transpose(out, 0, 3, 1, 2, 4) if self.chance(0.7) else out}
        if self.chance(0.2):
            results["lse"] = self.op("logsumexp", self.cast(scores, "f32"), shape=shape[:-1])
        return self.finish(**results)


def test(tools, seed):
    tools.check(Attention(seed))
    long = Attention(seed, LONG)
    if tools.is_cpu and not long.is_quadratic:
        # What an f32 query and value for each row would take.
        rows = long.batch * long.groups * long.repeats * LONG
        tools.limit_memory(long, 5 * rows * 4 * (long.width + long.value_width + 16))


if __name__ == "__main__":
    sys.exit(seeds.main(__doc__, Attention, test))
