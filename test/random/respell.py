"""An MoE layer and a head, each in its plain spelling or in one that a seed picks."""

import math


class Program:
    """Builds a function in MLIR's generic form. A value is its name and its type."""

    def __init__(self):
        self.arguments, self.lines = [], []

    @staticmethod
    def spell(shape, element):
        return f"tensor<{''.join(f'{n}x' for n in shape)}{element}>"

    def argument(self, name, shape, element="bf16", attribute="gf.grad"):
        self.arguments.append(f"%{name}: {self.spell(shape, element)} {{{attribute}}}")
        return f"%{name}", tuple(shape), element

    def many(self, op, operands, types, attributes=""):
        results = [(f"%v{len(self.lines)}_{i}", tuple(s), e) for i, (s, e) in enumerate(types)]
        names, kinds = (
            lambda values: ", ".join(value[0] for value in values),
            lambda values: ", ".join(self.spell(*value[1:]) for value in values),
        )
        self.lines.append(
            f'{names(results)} = "gf.{op}"({names(operands)}) {{{attributes}}}'
            f" : ({kinds(operands)}) -> ({kinds(results)})"
        )
        return results

    def op(self, op, *operands, shape=None, element=None, attributes=""):
        """The result has the first operand's type, but for what is given."""
        like = operands[0] if operands else (None, (), None)
        kind = (like[1] if shape is None else shape, element or like[2])
        return self.many(op, operands, [kind], attributes)[0]

    def number(self, value, element, shape=()):
        text = f"value = dense<{value}> : {self.spell(shape, element)}"
        return self.op("constant", shape=shape, element=element, attributes=text)

    def cast(self, x, element):
        return x if x[2] == element else self.op("cast", x, element=element)

    def view(self, x, *shape):
        assert math.prod(shape) == math.prod(x[1])
        return self.op("reshape", x, shape=shape)

    def slice(self, x, axis, start, stop):
        shape = (*x[1][:axis], stop - start, *x[1][axis + 1 :])
        text = f"axis = {axis}, start = {start}, stop = {stop}"
        return self.op("slice", x, shape=shape, attributes=text)

    def reduce(self, op, x, *axes):
        shape = [n for axis, n in enumerate(x[1]) if axis not in axes]
        text = f"axes = array<i64: {', '.join(map(str, axes))}>"
        return self.op(op, x, shape=shape, attributes=text)

    def finish(self, **results):
        types = [self.spell(*value[1:]) for value in results.values()]
        named = (
            f'{kind} {{gf.name = "{name}"}}' for kind, name in zip(types, results, strict=True)
        )
        values = ", ".join(value[0] for value in results.values())
        head = f"func.func @main({', '.join(self.arguments)}) -> ({', '.join(named)}) {{"
        return "\n".join([head, *self.lines, f"return {values} : {', '.join(types)}", "}"])


class Speller(Program):
    """`pick` gives its first choice in the plain spelling, and any in another."""

    def __init__(self, random):
        super().__init__()
        self.random = random

    def pick(self, *choices):
        return self.random.choice(choices) if self.random else choices[0]

    def either_order(self, op, x, other):
        operands = self.pick((x, other), (other, x))
        return self.op(op, *operands, shape=x[1], element=x[2])

    def scale(self, x, factor):
        way = self.pick("mul", "div", "neg")
        if way == "div":
            return self.op("div", x, self.number(1 / factor, x[2]))
        if way == "neg":
            x, factor = self.op("neg", x), -factor
        return self.either_order("mul", x, self.number(factor, x[2]))

    def widen_or_not(self, x):
        return self.cast(x, self.pick(x[2], "f32"))


def activate(p, rows, gate_up, offsets):
    count, width = rows[1][0], gate_up[1][1] // 2
    way = p.pick("silu_mul", "slices", "views", "weights")
    if way == "weights":
        weights = (p.slice(gate_up, 1, i * width, (i + 1) * width) for i in range(2))
        gate, up = (p.op("grouped_gemm", rows, w, offsets, shape=(count, width)) for w in weights)
        return p.op("swiglu", gate, up)
    h = p.op("grouped_gemm", rows, gate_up, offsets, shape=(count, 2 * width))
    if way == "silu_mul":
        return p.op("silu_mul", h, shape=(count, width))
    if way == "slices":
        gate, up = p.slice(h, 1, 0, width), p.slice(h, 1, width, 2 * width)
    else:
        halves = p.view(h, count, 2, width)
        gate, up = p.slice(halves, 1, 0, 1), p.slice(halves, 1, 1, 2)
    return p.view(p.either_order("mul", p.op("silu", gate), up), count, width)


def combine(p, y, gates, slots, inverse, tokens):
    (count, width), (length, k) = y[1], gates[1]
    way = p.pick("moe_combine", "embedding", "index_add")
    if way == "moe_combine":
        return p.op("moe_combine", y, gates, slots, inverse, shape=(length, width))
    if way == "embedding":
        own = p.cast(p.op("embedding", y, inverse, shape=(length, k, width)), "f32")
        return p.reduce("sum", p.either_order("mul", own, p.view(gates, length, k, 1)), 1)
    each = p.op("embedding", p.view(gates, count, 1), slots)
    scaled = p.either_order("mul", p.cast(y, "f32"), each)
    return p.op("index_add", p.number(0.0, "f32", (length, width)), tokens, scaled)


def moe(random, length, width, hidden, experts, k):
    """2 * the sum over a token's experts of gate * (down(swiglu(up(x))) + shift)."""
    p, count = Speller(random), length * k
    x, router = p.argument("x", (length, width)), p.argument("router", (experts, width))
    gate_up = p.argument("gate_up", (experts, 2 * hidden, width))
    down = p.argument("down", (experts, width, hidden))
    shift = p.argument("shift", (width,), attribute="")
    where = p.pick("gates", "hidden", "rows", "shifted", "out")

    def scaled(value, *places):
        return p.scale(value, 2.0) if where in places else value

    scores = p.op("softmax", p.op("linear", x, router, shape=(length, experts), element="f32"))
    chosen = [((length, k), "f32"), ((length, k), "i32")]
    gates, choices = p.many("top_k", [scores], chosen, f"k = {k}")
    maps = [((experts + 1,), "i32"), ((count,), "i32"), chosen[1]]
    offsets, slots, inverse = p.many("moe_plan", [choices], maps, f"num_experts = {experts}")
    tokens = p.op("div", slots, p.number(k, "i32"))
    if p.pick(True, False):
        rows = p.op("moe_gather", x, slots, inverse, shape=(count, width))
    else:
        rows = p.op("embedding", x, tokens, shape=(count, width))
    a = scaled(activate(p, rows, gate_up, offsets), "hidden")
    y = p.op("grouped_gemm", a, down, offsets, shape=(count, width))
    y = p.view(y, *p.pick((count, width), (count // 4, 4, width)))
    y = p.widen_or_not(scaled(p.widen_or_not(y), "rows"))
    y = p.either_order("add", y, p.cast(scaled(shift, "hidden", "rows"), y[2]))
    y = p.view(scaled(y, "shifted"), count, width)
    out = combine(p, y, scaled(gates, "gates"), slots, inverse, tokens)
    extras = p.pick({}, {"choices": choices}, {"offsets": offsets})
    return p.finish(out=p.cast(scaled(out, "out"), "bf16"), **extras)


def head(random, batch, length, width, vocabulary):
    """The mean loss of halved logits against the next labels. The weight is padded."""
    p, padded, count = Speller(random), vocabulary + 24, batch * (length - 1)
    x = p.argument("x", (batch, length, width))
    w = p.argument("w", (padded, width), attribute="gf.grad = f32")
    labels = p.argument("labels", (batch, length), "i64", attribute="")
    shifts_late, cuts_late = p.pick(False, True), p.pick(False, True)
    x = x if shifts_late else p.slice(x, 1, 0, length - 1)
    w = w if cuts_late else p.slice(w, 0, 0, vocabulary)
    logits = p.op("linear", x, w, shape=(*x[1][:2], w[1][0]), element="f32")
    steps = [lambda z: p.scale(z, 0.5)]
    if shifts_late:
        steps.append(lambda z: p.slice(z, 1, 0, length - 1))
    if random:
        random.shuffle(steps)
    if cuts_late:
        steps.insert(p.pick(0, 1), lambda z: p.slice(z, 2, 0, vocabulary))
    extras, watched = {}, p.pick(None, len(steps) - 1, len(steps))
    for number, step in enumerate([*steps, lambda z: z]):
        if number == watched and logits[1][2] == vocabulary:
            extras = watch(p, p.op("stop_gradient", logits))
        logits = step(logits)
    targets = p.slice(labels, 1, 1, length)
    way = p.pick("cross_entropy", "log_softmax", "logsumexp")
    if way == "cross_entropy":
        rows = p.view(logits, count, vocabulary)
        return p.finish(loss=p.op(way, rows, p.view(targets, count), shape=()), **extras)
    index = p.view(targets, batch, length - 1, 1)
    if way == "log_softmax":
        terms = p.op("neg", p.op("take_along", p.op(way, logits), index, shape=index[1]))
    else:
        total = p.view(p.op(way, logits, shape=targets[1]), *index[1])
        terms = p.op("sub", total, p.op("take_along", logits, index, shape=index[1]))
    return p.finish(loss=p.reduce("mean", terms, 0, 1, 2), **extras)


def watch(p, logits):
    """Something that people log."""
    way = p.pick("prediction", "largest", "mean")
    if way == "prediction":
        shape = (*logits[1][:2], 1)
        return {way: p.many("top_k", [logits], [(shape, "f32"), (shape, "i32")], "k = 1")[1]}
    return {way: p.reduce("max" if way == "largest" else way, logits, 0, 1, 2)}
