// The passes, and the stages that Pipelines.cpp makes of them, in the order in
// which they run. docs/passes.md is generated from this file.
#ifndef GF_PASSES_TD
#define GF_PASSES_TD

include "mlir/Pass/PassBase.td"

class GF_Pass<string name, string needed> : Pass<name, "::mlir::ModuleOp"> {
  // What the pass checks of its input.
  string needs = needed;
  let dependentDialects = ["::mlir::gf::GfDialect"];
}

defvar Anything = "any program";
defvar Sized = "known sizes (`gf-prepare`)";
defvar Primitives = "primitives (`gf-lower`)";
defvar Differentiated = "primitives (`gf-differentiate`). It leaves a " #
                        "function with no backward as it is";

//===-- Transforms --------------------------------------------------------===//

def SetOptionsPass : GF_Pass<"gf-set-options", Anything> {
  let summary = "Record the target, and how to compile for it";
  let description = [{
    It sets the module's `gfk.options`, which the later passes read. An option
    that is not given keeps its value, and a module with no options is compiled
    for the default target. `tf32` and `across-ops=false` stay once they are set.
    The pass refuses to change the options after a GEMM has its tile.
  }];
  let options = [
    Option<"target", "target", "std::string", "",
           "The device to compile for, as `--target` names it">,
    Option<"acrossOps", "across-ops", "bool", "true",
           "Let a kernel hold parts of several of the user's ops">,
    Option<"matmul", "matmul", "std::string", "",
           "What runs the GEMMs: auto, tensor-core or scalar">,
    Option<"tf32", "tf32", "bool", "false", "Let f32 GEMMs use tf32">,
    Option<"tile", "tile", "std::string", "",
           "A tile for every GEMM that it can serve">,
    ListOption<"without", "without", "std::string",
               "Mechanisms of the target that no tile may use">
  ];
}

def InlinePass : GF_Pass<"gf-inline", Anything> {
  let summary = "Inline every call";
  let description = [{
    It leaves only public functions. A call to a function with a `gf.vjp`
    becomes a `gf.custom_vjp`. The pass refuses recursion, ops of other dialects,
    and a `slots` or `inverse` that is not its plan's.
  }];
  let options = [
    Option<"entry", "entry", "std::string", "", "Keep only this function">
  ];
}

def NamePass : GF_Pass<"gf-name", "no calls (`gf-inline`)"> {
  let summary = "Name every tensor of the signature, and number every op";
  let description = [{
    Each argument and result gets a `gf.name`. Each op gets an origin, which is
    printed as `from linear(3)`. Whatever a later pass derives from the op keeps
    that origin, so no pass depends on debug locations.
  }];
}

def InferSizesPass : GF_Pass<"gf-infer-sizes", "names (`gf-name`)"> {
  let summary = "Express every `?` by symbols";
  let description = [{
    It solves the rules that the ops state, and writes the answer into the types:
    `tensor<?x64xbf16, #gf.size<8 * T>>`. A `?` that must equal a static size
    becomes static, with a warning. An argument's `gf.tied_by` names the op that
    decided each of its sizes. The pass refuses sizes that contradict one
    another, and sizes that no argument determines. What ops need of dynamic
    sizes, such as room for a slice, goes into `gf.surpluses` for each call to check.
  }];
  let options = [
    ListOption<"hints", "hints", "std::string",
               "Usual sizes for arguments' `?`, such as `x=4096`">
  ];
}

def ChainGemmsPass : GF_Pass<"gf-chain-gemms", Sized> {
  let summary = "Keep the scores between two products out of memory";
  let description = [{
    It finds a `gf.matmul` whose result reaches other matmuls only through pointwise ops,
    softmaxes and reshapes of the batch. The first becomes `gfk.scores`, and the others
    `gfk.weigh`. One that takes a softmax, which may be cast, scaled or dropped out,
    becomes `gfk.softmax_weigh`, and a log-sum-exp of the same scores comes from that too.
    Widths are padded to multiples of 8. The pass moves a rounding, so `--strict` skips
    it. It leaves a function with a backward as it is.
  }];
}

def ExpandCompositesPass : GF_Pass<"gf-expand-composites", Sized> {
  let summary = "Replace composites by their decompositions";
  let description = [{
    Indices and offsets that are not known to be valid get a `gf.check`. Some
    composites have a derivative rule of their own, which is lost with them. The function is then
    marked `gf.forward_only`, and can no longer be differentiated.
  }];
  let options = [
    Option<"keepRules", "keep-rules", "bool", "false",
           "Keep the composites that have such a rule">
  ];
}

def FoldEmptyPass : GF_Pass<"gf-fold-empty", Sized> {
  let summary = "Replace by zeros what has no elements or no terms";
  let description = "So no later pass has to size its work by an empty axis.";
}

def HoistSlicesPass : GF_Pass<"gf-hoist-slices", Sized> {
  let summary = "Slice a GEMM's operand in place of its result";
  let description = [{
    It applies where nothing but the slice uses the result, through any pointwise
    ops. So logits that are shifted by a token, or cut to a vocabulary's true
    size, cost only what is used. It leaves a function with a backward as it is.
  }];
}

def FactorWeightsPass : GF_Pass<"gf-factor-weights", Sized> {
  let summary = "Apply a low-rank change of a weight to the rows, and not to the weight";
  let description = [{
    `x (W + s B A)^T` becomes `x W^T + s (x A^T) B^T`, if the two factors have at most a
    quarter as many elements as their product. Neither the changed weight nor its gradient
    then exists. That moves roundings, so `--strict` skips the pass. It leaves a function with a
    backward as it is.
  }];
}

def AddGemmsPass : GF_Pass<"gf-add-gemms", Sized> {
  let summary = "Make a low-rank GEMM a further term of the GEMM that it is added to";
  let description = [{
    Its scale moves to its narrow operand, and the two are summed before anything is rounded,
    so that they can share their accumulators. `--strict` skips the pass. It leaves a
    function with a backward as it is.
  }];
}

def SinkTransposesPass : GF_Pass<"gf-sink-transposes", Sized> {
  let summary = "Transpose heads after their norms and rotations, where attention reads them in place";
  let description = [{
    It moves a transpose that keeps the last axis past pointwise ops, and past slices,
    concatenations and reductions along that axis, if it then reaches a matrix of a chain.
    It leaves a function with a backward as it is.
  }];
}

def JoinGemmsPass : GF_Pass<"gf-join-gemms", Sized> {
  let summary = "Make one GEMM of those that share a weight's columns out";
  let description = [{
    A gate and an up projection that are slices of one weight then cost what one
    projection costs. Their input's gradient is rounded once, and not for each
    slice, so `--strict` skips the pass. It leaves a function with a backward as
    it is.
  }];
}

def FlattenRowsPass : GF_Pass<"gf-flatten-rows", Sized> {
  let summary = "Give the ops after a GEMM the GEMM's shape and order of rows";
  let description = [{
    It moves three kinds of view past the ops that take each row on its own:
    reshapes, gathers that name each row once, and slices of a widening GEMM's
    rows. After such a slice the ops also run on the dropped rows, which are
    masked. The later passes then need to know only matrices. It leaves a
    function with a backward as it is.
  }];
}

def SinkGathersPass : GF_Pass<"gf-sink-gathers", Sized> {
  let summary = "Pick a row's element before the pointwise ops, not after";
  let description = [{
    `take_along(log_softmax(x))` with one index a row then reads `x` itself, and
    nothing as wide as `x` is computed only to be thrown away.
  }];
}

def SimplifyPass : GF_Pass<"gf-simplify", Anything> {
  let summary = "Canonicalise, merge equal ops and delete dead ones";
  let description = [{
    No rounding is moved or dropped. Transposes become flags of the GEMMs beside
    them, pads that tile an axis become a concatenation, and conversions that
    lose nothing go. Unlike `--cse`, it merges ops of different origins.
  }];
}

//===-- Autodiff ----------------------------------------------------------===//

def AppendBackwardPass : GF_Pass<"gf-append-backward",
    "known sizes, and a derivative rule for each op " #
    "(`gf-expand-composites=keep-rules`)"> {
  let summary = "Append the backward ops to the function, in reverse mode";
  let description = [{
    The cotangents and accumulators become further arguments, and the gradients
    further results. Each use's gradient is rounded to the value's gradient
    type. Their sum is taken in f32 and rounded once.
  }];
  let options = [
    Option<"entry", "entry", "std::string", "",
           "The function to differentiate, if there are several">,
    ListOption<"wrt", "wrt", "std::string",
               "The arguments to get gradients, in place of those with gf.grad">,
    ListOption<"of", "of", "std::string",
               "The results to differentiate; by default every float one">,
    ListOption<"accumulate", "accumulate", "std::string",
               "The arguments whose gradients are added to f32 accumulators">,
    Option<"ifAsked", "if-asked", "bool", "false",
           "Do nothing if no argument asks for a gradient">
  ];
}

def SplitBackwardPass : GF_Pass<"gf-split-backward", Primitives> {
  let summary = "Split a function that holds its backward in two";
  let description = [{
    | Function | Arguments | Results |
    |---|---|---|
    | `@f.forward` | Those of `@f` | Those of `@f`, then the saved values |
    | `@f.backward` | Those of `@f`, cotangents, accumulators, saved values | The gradients |

    Every forward value that backward reads is saved, except for constants.
    `gf-choose-saved` chooses which to compute again.
  }];
}

def ReassociatePass : GF_Pass<"gf-reassociate", Differentiated> {
  let summary = "Move scales and dot products across backward's GEMMs";
  let description = [{
    It reads pointwise ops as products and sums, in whatever order they were
    written. With `s` and `t` scales for each row, it then rewrites backward by
    these identities. Each moves or drops a rounding, so `--strict` skips the pass.

    | From | To | Gain |
    |---|---|---|
    | `(s C) W` | `s (C W)` | The GEMM gathers the rows of `C` as it loads. |
    | `(s C)ᵀ A` | `Cᵀ (s A)` | The same. |
    | `⟨t C, A W + b⟩` | `t ⟨C Wᵀ, A⟩ + t ⟨C, b⟩` | `A W` need not be saved. |
    | `rnd(A B) + rnd(C D)` | `A B + C D` | One GEMM writes one result. |

    So the result of a GEMM is not saved for any chain of casts, scales, masks,
    biases and sums between it and the gates. The gradient of a scale for each
    column does read it.
  }];
}

def ChooseSavedPass : GF_Pass<"gf-choose-saved", Differentiated> {
  let summary = "Choose what forward saves and what backward computes again";
  let description = [{
    It saves the fewest bytes from which backward can compute all that it needs,
    by a minimum cut. Pointwise ops, shape ops and row gathers may run again.
    GEMMs, reductions and sorts may not. The exception is a head: a widening
    GEMM that only reductions and picks see.

    `gf.save` and `gf.recompute` overrule the choice. The pass refuses a result
    that overwrites an argument which backward still reads.
  }];
  let options = [
    Option<"leastMemory", "least-memory", "bool", "false",
           "Also run again each GEMM whose result is larger than its input">,
    Option<"eager", "eager", "bool", "false",
           "Save what passes from one of the user's ops to another">
  ];
}

def HoistHeadGradientsPass : GF_Pass<"gf-hoist-head-gradients", Differentiated> {
  let summary = "Compute a head's gradients in forward, so its GEMM runs once";
  let description = [{
    The gradients of a head move to forward if they follow from the cotangent of
    one scalar loss. They are computed for a cotangent of 1 and saved, and
    backward scales them. That takes three GEMMs instead of four, for the memory
    of the weight's gradient. It applies only if the path from the cotangent is
    linear, goes row by row and has no f16 on it. Heads that share a weight save
    one sum.

    A gradient that depends on a picked logit, as PPO's does, moves only on a
    target with ample memory. The pipeline skips the pass under `--strict` and
    `--least-memory`.
  }];
}

def NarrowLogitsPass : GF_Pass<"gf-narrow-logits", Differentiated> {
  let summary = "Let a head keep its f32 logits in 16 bits";
  let description = [{
    A head whose gradients are in forward stores its logits until their softmax
    is known. Where those gradients are rounded to bf16 and read the logits only
    through the softmax, or through a bounded op such as `tanh` that is scaled into it, they read a
    `gfk.coarsen` of the logits instead.

    The results still come from f32 values: a picked logit becomes a dot product
    of the operands' rows. A prediction, which is a `gf.top_k` of one, reads
    the coarse logits, whose largest is exact. Between the GEMM and its gradients, a division by a
    constant becomes a multiplication, and a bias's gradient sums the rounded
    cotangent.
  }];
}

def HoistRowSumsPass : GF_Pass<"gf-hoist-row-sums", Differentiated> {
  let summary = "Compute in forward the sums along a row that a head's gradient needs";
  let description = [{
    It applies to a head whose logits backward computes again, as it does for an
    entropy for each token. If only a factor for each row depends on the
    cotangents, forward computes the sum without that factor. Backward's GEMM then
    writes the gradient from its epilogue. `--strict` skips the pass.
  }];
}

def DropCotangentsPass : GF_Pass<"gf-drop-cotangents", Differentiated> {
  let summary = "Take some cotangents out of backward";
  let description = [{
    All that only they feed goes too, since a cotangent of zeros could still give
    NaN. Forward and the saved values stay as they are.
  }];
  let options = [
    ListOption<"results", "results", "std::string",
               "The results that get no cotangent">
  ];
}

def TileRowsPass : GF_Pass<"gf-tile-rows", Primitives> {
  let summary = "Compute each head a chunk of rows at a time";
  let description = [{
    It finds each head, and its copy in backward. The ops that touch values of
    the logits' size move into a `gfk.chunks` loop. Reductions across rows, such
    as the weight's gradient, are carried from chunk to chunk in f32. If an op
    stands in the way, the GEMM gets a note that names it.
  }];
  let options = [
    Option<"bytes", "bytes", "int64_t", "0",
           "The most that a chunk of logits may take; by default the target's">
  ];
}

//===-- Fusion ------------------------------------------------------------===//

def LegalizePass : GF_Pass<"gf-legalize", Primitives> {
  let summary = "Rewrite each op into a form that a kernel template has";
  let description = [{
    Afterwards a reduction of more than 32 terms runs along the last axis, or is a
    `gfk.column_reduce`. One with few results and many terms is cut into runs that fill
    the device. GEMMs that are added become a `gfk.gemm_sum`. A GEMM with
    a long K and too few tiles to fill the device is split along K. A sum or a
    concatenation of more than 64 operands becomes a tree. A gather whose index
    no failed check can reach is marked `unpoisoned`. If a GEMM reads any other, it
    gathers zeros for a bad index, and its result gets the NaN. A sum or a softmax
    over `gfk.scores` becomes a chain of its own, and any other op that no chain can hold
    gets its scores from a `gfk.matmul`.
  }];
}

defvar Legal = "legal ops (`gf-legalize`)";

def CutColumnsPass : GF_Pass<"gf-cut-columns", Legal> {
  let summary = "Compute a GEMM that is only gathered and summed in slices";
  let description = [{
    The slices of its columns then share one small buffer. That costs launches,
    so the pass acts only on a target where those are cheap.
  }];
}

def GroupChainsPass : GF_Pass<"gf-group-chains", Legal> {
  let summary = "Put each chain of GEMMs in a fusion";
  let description = [{
    The fusion holds a `gfk.weigh` or `gfk.softmax_weigh`, the scores behind it, the ops
    between them, and the views through which it reads its matrices in place. Two that need
    the same scores, as the gradients of keys and values do, share one.
  }];
}

def GroupGemmsPass : GF_Pass<"gf-group-gemms",
                             "grouped chains (`gf-group-chains`)"> {
  let summary = "Put each GEMM in a fusion, with its epilogue";
  let description = [{
    The fusion takes the gathers and views before the GEMM, and after it the
    pointwise ops and row reductions that need only one tile of its result. It
    stores the fewest bytes from which the rest can be computed, by a minimum
    cut. A column reduction gets an epilogue in the same way.
  }];
}

def ConfigureGemmsPass : GF_Pass<"gf-configure-gemms",
                                 "each GEMM in a fusion (`gf-group-gemms`)"> {
  let summary = "Have the target pick each GEMM's tile";
  let description = [{
    Each row reduction in the epilogue then becomes a `gfk.tile_reduce`, and ops
    after the fusion that merge the tiles' results. A `gfk.coarsen` is stored as
    f16 offsets from the largest value in each tile's row.
  }];
}

def MaterializePass : GF_Pass<"gf-materialize",
                              "a tile for each GEMM (`gf-configure-gemms`)"> {
  let summary = "Mark the other values that go to memory";
  let description = [{
    Results and the operands of GEMMs and loops must. Any other elemental value is
    computed by each kernel that needs it, unless that would take too much code,
    read more than it saves, or give the kernel more arguments than a launch may
    have. A `gfk.materialize` marks each choice.
  }];
}

def GroupRowsPass : GF_Pass<"gf-group-rows",
                            "results in memory (`gf-materialize`)"> {
  let summary = "Put the rest in row fusions, and order all kernels";
  let description = [{
    Row reductions, top-k, scatters and materialised values share a fusion while
    each row needs only itself. A value that needs no other kernel is stored as late as it can
    be, by any kernel near there that has the same rows.
  }];
}

def OutlinePass : GF_Pass<"gf-outline",
                          "each row reduction in a fusion (`gf-group-rows`)"> {
  let summary = "Turn each fusion into a kernel of scalar ops";
  let description = [{
    It leaves only `gfk.kernel` ops, loops of them, constants, and reshapes as
    views. No rounding moves. A value with 512 columns or more that only kernels
    see gets padded rows, if they would not be 16-byte aligned.
  }];
}

def PlanMemoryPass : GF_Pass<"gf-plan-memory", "only kernels (`gf-fuse`)"> {
  let summary = "Give each kernel's results a place in memory";
  let description = [{
    A value that is returned is written straight to its result. Any other takes
    the best-fitting workspace buffer that is free, and frees it after its last
    reader. A row kernel writes over a workspace value of the same size that it
    is the last to read, if it is done with each element when it replaces it. So
    a chunk of logits and its gradient share a buffer.

    A result with `gf.overwrites` is written over its argument if no later kernel
    reads that, and its own kernel reads each element only to replace it.
    Otherwise a copy follows, and the copy's note says why.

    From here on the kernels declare that they read and write memory.
  }];
}

#endif // GF_PASSES_TD
