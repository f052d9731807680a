#ifndef GF_PASSES_TD
#define GF_PASSES_TD

include "mlir/Pass/PassBase.td"

class GF_Pass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::gf::GfDialect"];
}

def PreparePass : GF_Pass<"gf-prepare"> {
  let summary = "Inline calls, name tensors and infer dynamic sizes";
  let description = [{
    Leaves only public functions, with no calls, in which every argument and
    result has a `gf.name` and every `?` is a known multiple of a symbol:
    `tensor<?x64xbf16, #gf.size<8 * T>>`. A `?` that must equal a static size
    becomes static. A call to a function with a `gf.vjp` becomes a
    `gf.custom_vjp`.

    It refuses recursion, ops of other dialects, sizes that contradict one
    another and sizes that no argument determines. Every other pass starts by
    doing the same, so each can run alone.
  }];
  let options = [
    Option<"entry", "entry", "std::string", "", "Keep only this function">
  ];
}

def DecomposePass : GF_Pass<"gf-decompose"> {
  let summary = "Replace every composite by primitives";
  let description = [{
    Indices and offsets that are not known to be valid get a `gf.check`. The new
    ops' locations carry the name of the op that they came from.

    Some composites have a derivative of their own, which this discards:
    differentiate first.
  }];
}

def SimplifyPass : GF_Pass<"gf-simplify"> {
  let summary = "Canonicalise, merge equal ops and delete dead ones";
  let description = [{
    No result changes by a bit. Transposes become flags of the products beside
    them, pads that tile an axis become a concatenation, and conversions that
    lose nothing go.
  }];
}

def DifferentiatePass : GF_Pass<"gf-differentiate"> {
  let summary = "Derive the backward function in reverse mode";
  let description = [{
    Replaces `@f` by two functions of primitives:

    | Function | Arguments | Results |
    |---|---|---|
    | `@f.forward` | `@f`'s | `@f`'s, then the saved values |
    | `@f.backward` | `@f`'s, cotangents, accumulators, saved values | gradients |

    Every forward value that backward reads is saved, constants aside; a later
    pass chooses which to recompute. Each use's gradient is rounded to the
    value's gradient type, and their sum is taken in f32 and rounded once.

    Lists take commas, and options are separated by spaces:
    `--gf-differentiate="wrt=x,w of=loss"`.
  }];
  let options = [
    Option<"entry", "entry", "std::string", "",
           "The function to differentiate, if there are several">,
    ListOption<"wrt", "wrt", "std::string",
               "The arguments to get gradients, in place of those with gf.grad">,
    ListOption<"of", "of", "std::string",
               "The results to differentiate; by default every float one">,
    ListOption<"accumulate", "accumulate", "std::string",
               "The arguments whose gradients are added to f32 accumulators">
  ];
}

#endif // GF_PASSES_TD
