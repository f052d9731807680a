"""usage: chains.py KIND LENGTH

Prints a long program of a kind that is easy to compile in more than linear space.
"""

import sys


def shuffles(length):
    """Each reshape across a transpose divides the index again."""
    a, b = "tensor<?x6x10xbf16>", "tensor<?x10x6xbf16>"
    for i in range(length):
        yield f"%t{i} = gf.transpose %x{i} permutation[0, 2, 1] : ({a}) -> {b}"
        yield f"%x{i + 1} = gf.reshape %t{i} : ({b}) -> {a}"


def stencil(length):
    """Each element needs two of the step before."""
    for i in range(length):
        width = 8 + length - i
        a, b = f"tensor<?x{width}xf32>", f"tensor<?x{width - 1}xf32>"
        yield f"%a{i} = gf.slice %x{i} axis(1) start(0) stop({width - 1}) : ({a}) -> {b}"
        yield f"%b{i} = gf.slice %x{i} axis(1) start(1) stop({width}) : ({a}) -> {b}"
        yield f"%x{i + 1} = gf.maximum %a{i}, %b{i} : {b}"


def softmaxes(length):
    """Backward reads something of every step, in rows that could share one kernel."""
    for i in range(length):
        yield f"%x{i + 1} = gf.softmax %x{i} : tensor<?x64xf32>"


def pieces(length):
    """One op has more operands than a launch has arguments, and each is stored."""
    a, b = "tensor<?x40xf32>", "tensor<?x1xf32>"
    for i in range(length):
        yield f"%c{i} = gf.clamp %x0 min({i / length - 1:.4f}) : {a}"
        yield f"%s{i} = gf.sum %c{i} axes[1] keep_dims : ({a}) -> {b}"
    sums, types = ", ".join(f"%s{i}" for i in range(length)), ", ".join([b] * length)
    yield f"%x{length} = gf.concat {sums} axis(1) : ({types}) -> tensor<?x{length}xf32>"


kind, length = sys.argv[1], int(sys.argv[2])
ops = list(globals()[kind](length))
first = "tensor" + ops[0].partition("tensor")[2].partition(">")[0] + ">"
last = "tensor" + ops[-1].rpartition("tensor")[2]
print(f"func.func @{kind}(%x0: {first} {{gf.grad}}) -> {last} {{")
print(*ops, f"return %x{length} : {last}", "}", sep="\n")
