"""The moves that grow a random graph. Each adds an op, and what keeps that op well conditioned."""

import math
from dataclasses import replace

from graph import FLOATS, Type

MOVES = []


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def has_row(type_):
    return type_.has_row


def has_last_axis(type_):
    """Whether there is a static last axis, which may be empty."""
    return len(type_.static_axes) > 0


def is_matrix(type_):
    return len(type_.shape) == 2 and type_.has_row


def is_any_matrix(type_):
    return len(type_.shape) == 2


def array(numbers):
    return f"array<i64: {', '.join(map(str, numbers))}>"


def some(g, *attributes):
    return ", ".join(attribute for attribute in attributes if g.chance(0.5))


def positive(g, x):
    return g.op("add", [g.op("sigmoid", [x]), g.constant(0.5, x.type.element)])


def alike(g, x, jumps=False):
    """A value of x's type: another in the graph, or a new argument."""
    if g.chance(0.6):
        others = [v for v in g.values if v.type == x.type and v != x]
        if others := [v for v in others if not jumps or g.is_stable(v)]:
            return g.random.choice(others)
    return g.argument(x.type)


def broadcasts_to(small, large):
    extra = len(large.shape) - len(small.shape)
    if extra < 0 or small.element != large.element:
        return False
    if small.per_token and (extra or small.per_token != large.per_token):
        return False
    if large.per_token and not small.per_token and not extra and small.shape[0] != 1:
        return False
    return all(n in (1, m) for n, m in zip(small.shape, large.shape[extra:], strict=True))


def partner(g, x, jumps=False):
    """A value that broadcasts to x's type."""
    if g.chance(0.2):
        return g.constant(g.random.choice((-1.0, 0.25, 0.5, 2.0)), x.type.element)
    if g.chance(0.55):
        others = [v for v in g.values if broadcasts_to(v.type, x.type)]
        return g.random.choice([v for v in others if not jumps or g.is_stable(v)])
    first = g.random.randint(0, len(x.type.shape)) if g.chance(0.5) else 0
    kept = {axis for axis in range(len(x.type.shape)) if g.chance(0.7)}
    shape = tuple(n if axis in kept else 1 for axis, n in enumerate(x.type.shape))
    per_token = x.type.per_token if first == 0 and 0 in kept else 0
    return g.argument(Type(shape[first:], x.type.element, per_token))


def weight(g, shape, element):
    """A weight [..., N, K]: new, shared with another product, or stored transposed."""
    type_ = Type(shape, element)
    if (same := [w for w in g.weights if w.type == type_]) and g.chance(0.6):
        return g.random.choice(same)
    scale = 1 / math.sqrt(max(shape[-1], 1))
    if g.chance(0.75):
        w = g.argument(type_, scale=scale)
    else:
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        stored = g.argument(Type(tuple(shape[axis] for axis in order), element), scale=scale)
        w = g.op("transpose", [stored], type_, attributes=f"permutation = {array(order)}")
        g.values.remove(w)
    g.weights.append(w)
    return w


def product(g, x, width, offsets=None, element=None):
    groups = (offsets.type.shape[0] - 1,) if offsets else ()
    operands = [x, weight(g, (*groups, width, x.type.shape[-1]), x.type.element)]
    if biased := g.chance(0.3):
        operands.append(g.argument(Type((*groups, width), x.type.element)))
    type_ = x.type.resized(-1, width).of(element or x.type.element)
    if not offsets:
        return g.op("linear", operands, type_)
    return g.op("grouped_linear" if biased else "grouped_gemm", [*operands, offsets], type_)


def take_slice(g, x, axis, start, stop, step=1):
    type_ = x.type.resized(axis, len(range(start, stop, step)))
    attributes = f"axis = {axis}, start = {start}, stop = {stop}, step = {step}"
    return g.op("slice", [x], type_, attributes=attributes)


def activation(g, x):
    name = g.random.choice(("neg", "tanh", "erf", "sigmoid", "silu", "gelu", "sin", "softplus"))
    return g.op(name, [x], attributes=some(g, "approximate") if name == "gelu" else "")


def gated_unit(g, x, offsets=None):
    """One product or two, and an activation that takes two of their columns at a time."""
    width = g.width()
    layout = g.random.choice(("silu_mul", "halves", "interleaved", "two weights", "plain"))
    if layout == "plain":
        return activation(g, product(g, x, width, offsets))
    if layout == "two weights":
        gate, up = (product(g, x, width, offsets) for _ in range(2))
    else:
        both, last = product(g, x, 2 * width, offsets), len(x.type.shape) - 1
        if layout == "silu_mul":
            return g.op("silu_mul", [both], both.type.resized(-1, width))
        if layout == "halves":
            gate, up = (take_slice(g, both, last, i * width, (i + 1) * width) for i in range(2))
        else:
            gate, up = (take_slice(g, both, last, min(i, width), 2 * width, 2) for i in range(2))
    return g.op("swiglu", [gate, up]) if g.chance(0.4) else g.op("mul", [activation(g, gate), up])


@move(4)
def smooth(g):
    activation(g, g.pick())


@move(2)
def partial_function(g):
    name = g.random.choice(("exp", "log", "sqrt", "rsqrt"))
    g.op(name, [positive(g, g.pick())])


@move(3)
def kinked(g):
    x = g.pick(jumps=True)
    name = g.random.choice(("abs", "relu", "clamp", "maximum", "minimum"))
    if name == "clamp":
        bounds = g.usually(
            g.random.choice(("min = -0.5", "max = 0.75", "min = -1.0, max = 0.5")),
            "min = -1.0e300, max = 1.0e300",
            "min = 0xFFF0000000000000 : f64",
            "min = 1.0e-42",
            "min = 0.25, max = 0.25",
            "min = 0.5, max = -0.5",
        )
        g.op(name, [x], attributes=bounds)
    else:
        g.op(name, [x] if name in ("abs", "relu") else [x, partner(g, x, jumps=True)])


@move(7)
def arithmetic(g):
    x = g.pick()
    name = g.random.choice(("add", "add", "sub", "mul", "mul", "div"))
    operands = [x, partner(g, x)]
    g.random.shuffle(operands)
    if name == "div":
        operands[1] = positive(g, operands[1])
    g.op(name, operands, x.type)


@move(1)
def swiglu(g):
    x = g.pick()
    g.op("swiglu", [x, x if g.chance(0.2) else alike(g, x)])


@move(2)
def select(g):
    x = g.pick(jumps=True)
    if g.chance(0.3):
        mask = g.argument(x.type.of("i1"), lambda: g.chance(0.5))
    else:
        predicate = g.random.choice(("eq", "ne", "lt", "le", "gt", "ge"))
        operands = [x, partner(g, x, jumps=True)]
        attributes = f"predicate = #gf.predicate<{predicate}>"
        mask = g.op("compare", operands, x.type.of("i1"), attributes=attributes)
    g.op("select", [mask, partner(g, x), partner(g, x)], x.type)


@move(2)
def cast(g):
    x = g.pick()
    if g.chance(0.15):
        g.op("mul", [x, g.op("cast", [g.indices(x.type, 3)], x.type)])
    else:
        g.op("cast", [x], x.type.of(g.random.choice(FLOATS)))


@move(1)
def wrapping_integers(g):
    x = g.pick()
    type_ = x.type.of(g.index_type())
    largest = 2 ** (int(type_.element[1:]) - 1) - 1
    ends = (largest, -largest - 1, largest // 2 + 1, -1, 0, 1, 3)
    a, b = (g.argument(type_, lambda: g.random.choice(ends)) for _ in range(2))
    if g.chance(0.3):
        huge = g.argument(x.type.of("f32"), lambda: g.random.choice((1e30, -1e30, math.nan, 2.5)))
        g.arguments[huge] = ""
        a = g.op("cast", [huge], type_)
    result = g.op(g.random.choice(("add", "sub", "mul", "div")), [a, b])
    mask = g.op("compare", [result, a], type_.of("i1"), attributes="predicate = #gf.predicate<lt>")
    g.op("select", [mask, x, partner(g, x)], x.type)


@move(1)
def stop_gradient(g):
    x = g.pick()
    g.op("mul", [x, g.op("stop_gradient", [x])])


@move(4)
def reduce(g):
    name = g.random.choice(("sum", "mean", "max", "min"))
    x = g.pick(lambda type_: type_.shape, jumps=name in ("max", "min"))
    rank = len(x.type.shape)
    axes = sorted(g.random.sample(range(rank), 1 if g.chance(0.7) else g.random.randint(1, rank)))
    keep = g.chance(0.5)
    shape = [1 if i in axes else n for i, n in enumerate(x.type.shape) if keep or i not in axes]
    type_ = Type(tuple(shape), x.type.element, 0 if 0 in axes else x.type.per_token)
    y = g.op(name, [x], type_, attributes=f"axes = {array(axes)}" + ", keep_dims" * keep)
    if keep and g.chance(0.6):
        g.op(g.random.choice(("add", "mul")), [x, g.op("tanh", [y])])


@move(1)
def cumsum(g):
    x = g.pick(lambda type_: type_.shape)
    axis = g.random.randrange(len(x.type.shape))
    g.op("cumsum", [g.op("tanh", [x])], attributes=f"axis = {axis}" + ", reverse" * g.chance(0.3))


@move(1)
def dropout(g):
    seed = g.argument(Type((), "i64"), lambda: g.random.randrange(1000))
    g.op("dropout", [g.pick(), seed], attributes=f"p = {g.random.choice((0.1, 0.5))}")


@move(3)
def normalise(g):
    x = g.pick(lambda type_: has_last_axis(type_) and type_.shape[-1] != 1)
    name = g.random.choice(("softmax", "log_softmax", "logsumexp", "rms_norm"))
    if name == "rms_norm":
        scale = g.argument(Type(x.type.shape[-1:], x.type.element))
        g.op(name, [x, scale], attributes=f"epsilon = {g.usually('1.0e-2', '1.0e-30', '1.0e30')}")
    else:
        g.op(name, [x], x.type.without_row() if name == "logsumexp" else x.type)


def choose_top(g, x, k):
    type_ = x.type.resized(-1, k)
    return g.op("top_k", [x], type_, type_.of("i32"), attributes=f"k = {k}")


@move(2)
def top_k(g):
    x = g.pick(has_row, jumps=True)
    width = x.type.shape[-1]
    k = g.random.randint(1, min(width, 9) if g.chance(0.5) else width)
    values, indices = choose_top(g, x, g.usually(k, 1, width))
    if g.chance(0.5):
        g.op("mul", [values, g.op("take_along", [alike(g, x), indices], values.type)])


@move(2)
def take_along(g):
    x = g.pick(has_row)
    type_ = x.type.resized(-1, g.random.randint(1, 6) if g.chance(0.5) else g.width())
    g.op("take_along", [x, g.indices(type_, x.type.shape[-1])], type_)


@move(1)
def embedding(g):
    tables = [v for v in g.values + g.weights if is_matrix(v.type) and not v.type.per_token]
    tables = [v for v in tables if v.type.shape[0]]
    if not tables or g.chance(0.4):
        tables = [
            g.argument(Type((g.width() or 1, g.pick(has_last_axis).type.shape[-1]), g.element))
        ]
    table = g.random.choice(tables)
    count, width = table.type.shape
    ids = g.indices(g.rows() if g.chance(0.8) else g.rows(3), count)
    type_ = replace(ids.type, shape=(*ids.type.shape, width), element=table.type.element)
    g.op("embedding", [table, ids], type_)


@move(5)
def linear(g):
    x = g.pick(has_last_axis)
    width = x.type.shape[-1] if g.chance(0.3) else g.width()
    product(g, x, width, element="f32" if g.chance(0.25) else None)


@move(1)
def activations_product(g):
    x = g.pick(lambda type_: is_matrix(type_) and not type_.per_token and type_.shape[0])
    g.op("linear", [x, g.op("tanh", [x])], x.type.resized(-1, x.type.shape[0]))


@move(2)
def mlp(g):
    x = g.pick(has_last_axis)
    product(g, gated_unit(g, x), x.type.shape[-1])


@move(2)
def grouped(g):
    x = g.pick(is_any_matrix)
    groups, rows = g.random.randint(1, 5), x.type.shape[0]
    ends = sorted(g.random.choice((g.random.randint(0, rows), rows)) for _ in range(groups))
    offsets = g.argument(Type((groups + 1,), g.index_type()), iter([0, *ends]).__next__)
    if g.chance(0.5):
        gated_unit(g, x, offsets)
    else:
        product(g, x, g.width(), offsets, "f32" if g.chance(0.2) else None)


def route(g, x, experts, k):
    """The experts and gates of x's rows: the caller's, or a router's."""
    type_ = x.type.resized(-1, k)
    if g.chance(0.4) or not g.is_stable(x):
        gates = g.argument(type_.of("f32") if g.chance(0.6) else type_)
        return g.indices(type_, experts, ignored=-1 if g.chance(0.5) else None), gates
    logits = product(g, x, experts, element="f32")
    scores = g.op(g.random.choice(("softmax", "sigmoid")), [logits])
    gates, chosen = choose_top(g, scores, k)
    if k > 1 and g.chance(0.6):
        gates = g.op("moe_route_weights", [scores, chosen], gates.type)
    return chosen, gates


def given_plan(g, slots, inverse):
    """The maps of a plan that the caller made, with a few slots dropped."""
    count = slots.shape[0]
    live = g.random.sample(range(count), g.random.randint(count // 2, count))
    rows = {slot: row for row, slot in enumerate(live)}
    to_slots = iter(live + [-1] * (count - len(live)))
    to_rows = (rows.get(slot, -1) for slot in range(count))
    return [
        g.argument(slots.of(g.index_type()), to_slots.__next__),
        g.argument(inverse.of(g.index_type()), to_rows.__next__),
    ]


@move(4)
def mixture_of_experts(g):
    x = g.pick(is_any_matrix)
    experts = g.usually(g.random.randint(2, 7), 1, 3, 40)
    k = g.random.randint(1, min(experts, 3))
    chosen, gates = route(g, x, experts, k)
    slots = Type((x.type.shape[0] * k,), "i32", x.type.per_token * k)
    types = Type((experts + 1,), "i32"), slots, chosen.type.of("i32")
    offsets, *plan = g.op("moe_plan", [chosen], *types, attributes=f"num_experts = {experts}")
    if g.chance(0.15):
        plan = given_plan(g, *types[1:])
    type_ = Type((*slots.shape, x.type.shape[1]), x.type.element, slots.per_token)
    rows = g.op("moe_gather", [x, *plan], type_)
    if g.chance(0.85):
        rows = gated_unit(g, rows, offsets)
    if g.chance(0.85):
        rows = product(g, rows, x.type.shape[1], offsets)
    g.op("moe_combine", [rows, gates, *plan], x.type.resized(-1, rows.type.shape[1]))


def loss(g, name, operands, terms, attributes=""):
    reduction = g.random.choice(("mean", "sum", "none"))
    attributes = ", ".join(filter(None, [f"reduction = #gf.reduction<{reduction}>", attributes]))
    type_ = terms.of("f32") if reduction == "none" else Type((), "f32")
    g.op(name, operands, type_, attributes=attributes)


@move(3)
def pointwise_loss(g):
    name = g.random.choice(("mse", "l1", "smooth_l1", "bce", "bce_with_logits", "ppo"))
    x = g.pick(jumps=name in ("l1", "smooth_l1", "ppo"))
    if name == "ppo":
        operands = [g.op("tanh", [x]), g.argument(x.type, scale=0.3), g.argument(x.type)]
        loss(
            g,
            "ppo_clipped_policy",
            operands,
            x.type,
            f"clip_epsilon = {g.usually(0.2, 0.0, 0.999999)}",
        )
    elif name.startswith("bce"):
        prediction = g.op("sigmoid", [g.op("tanh", [x])]) if name == "bce" else x
        loss(g, name, [prediction, g.argument(x.type, g.random.random)], x.type)
    else:
        beta = (
            some(g, f"beta = {g.usually(0.5, 0.0, '1.0e-30', '1.0e30')}")
            if name == "smooth_l1"
            else ""
        )
        loss(g, name, [x, alike(g, x, jumps=True)], x.type, beta)


@move(3)
def cross_entropy(g):
    x = g.pick(lambda type_: is_matrix(type_) and type_.shape[1] > 1)
    if g.chance(0.6):
        x = product(g, x, g.random.choice((7, 64, 150, 301)), element="f32" * g.chance(0.7))
        if g.chance(0.3):
            x = g.op("mul", [g.op("tanh", [x]), g.constant(3.0, x.type.element)])
    rows, classes = x.type.without_row(), x.type.shape[1]
    if g.chance(0.65):
        ignored = g.usually(-100, 0, -2, 2**31 - 1, -(2**31), 2**32, 2**63 - 1, -(2**63))
        smoothing = g.usually(0.1, 0.0, 1.0, "1.0e-40")
        attributes = some(g, f"ignore_index = {ignored}", f"label_smoothing = {smoothing}")
        targets = g.indices(rows, classes, ignored=ignored if "ignore" in attributes else None)
        loss(g, "cross_entropy", [x, targets], rows, attributes)
        return
    mask = g.argument(rows.of(g.random.choice(("i1", "i32", "f32"))), lambda: int(g.chance(0.7)))
    g.arguments[mask] = ""
    operands = [x, g.indices(rows, classes), mask]
    if g.chance(0.4):
        operands.append(g.indices(Type((), "i32"), 40))
    g.op("masked_cross_entropy", operands, Type((), "f32"))
