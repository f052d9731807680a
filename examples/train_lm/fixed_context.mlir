// A small language model on bytes. It embeds the last 8 bytes side by side,
// passes them through two mixture-of-experts blocks, and predicts the next byte.

!contexts = tensor<?x8xi32>
!labels = tensor<?xi32>
!embedded = tensor<?x8x16xf32>
!tokens = tensor<?x128xf32>
!both = tensor<?x128xf32>
!hidden = tensor<?x64xf32>
!logits = tensor<?x256xf32>
!number = tensor<f32>

!embedding = tensor<256x16xf32>
!norm = tensor<128xf32>
!router = tensor<8x128xf32>
!gate_up = tensor<8x128x128xf32>
!down = tensor<8x128x64xf32>
!head = tensor<256x128xf32>

!scores = tensor<?x8xf32>
!gates = tensor<?x2xf32>
!choices = tensor<?x2xi32>
!offsets = tensor<9xi32>
!slots = tensor<?xi32>
!experts = tensor<8xf32>

// Each expert's mean probability times its load, where an even load is 1. The
// sum is 1 for even routing, and grows as the tokens crowd together.
func.func private @imbalance(%p: !scores, %offsets: !offsets) -> !number {
  %bounds = gf.cast %offsets : (!offsets) -> tensor<9xf32>
  %begins = gf.slice %bounds axis(0) start(0) stop(8) : (tensor<9xf32>) -> !experts
  %ends = gf.slice %bounds axis(0) start(1) stop(9) : (tensor<9xf32>) -> !experts
  %rows = gf.sub %ends, %begins : !experts
  %even = gf.mean %rows axes[0] : (!experts) -> !number
  %load = gf.div %rows, %even : (!experts, !number) -> !experts
  %mean = gf.mean %p axes[0] : (!scores) -> !experts
  %terms = gf.mul %load, %mean : !experts
  %sum = gf.sum %terms axes[0] : (!experts) -> !number
  return %sum : !number
}

// ../moe.mlir explains this layer. Here it has a norm and a residual.
func.func private @block(%x: !tokens, %norm: !norm, %router: !router,
                         %gate_up: !gate_up, %down: !down) -> (!tokens, !number) {
  %normed = gf.rms_norm %x, %norm epsilon(1.0e-6) : (!tokens, !norm) -> !tokens
  %logits = gf.linear %normed, %router : (!tokens, !router) -> !scores
  %p = gf.softmax %logits : !scores
  %best, %experts = gf.top_k %p k(2) : (!scores) -> (!gates, !choices)
  %gates = gf.moe_route_weights %p, %experts : (!scores, !choices) -> !gates

  %offsets, %slots, %inverse = gf.moe_plan %experts num_experts(8)
      : (!choices) -> (!offsets, !slots, !choices)
  %rows = gf.moe_gather %normed, %slots, %inverse : (!tokens, !slots, !choices) -> !tokens
  %h = gf.grouped_gemm %rows, %gate_up, %offsets : (!tokens, !gate_up, !offsets) -> !both
  %a = gf.silu_mul %h : (!both) -> !hidden
  %y = gf.grouped_gemm %a, %down, %offsets : (!hidden, !down, !offsets) -> !tokens
  %mixed = gf.moe_combine %y, %gates, %slots, %inverse
      : (!tokens, !gates, !slots, !choices) -> !tokens

  %out = gf.add %x, %mixed : !tokens
  %imbalance = call @imbalance(%p, %offsets) : (!scores, !offsets) -> !number
  return %out, %imbalance : !tokens, !number
}

func.func @model(
    %contexts: !contexts, %labels: !labels, %embedding: !embedding {gf.grad},
    %norm0: !norm {gf.grad}, %router0: !router {gf.grad},
    %gate_up0: !gate_up {gf.grad}, %down0: !down {gf.grad},
    %norm1: !norm {gf.grad}, %router1: !router {gf.grad},
    %gate_up1: !gate_up {gf.grad}, %down1: !down {gf.grad},
    %norm2: !norm {gf.grad}, %head: !head {gf.grad}) -> (!number {gf.name = "loss"}) {
  %embedded = gf.embedding %embedding, %contexts : (!embedding, !contexts) -> !embedded
  %x0 = gf.reshape %embedded : (!embedded) -> !tokens
  %x1, %imbalance0 = call @block(%x0, %norm0, %router0, %gate_up0, %down0)
      : (!tokens, !norm, !router, !gate_up, !down) -> (!tokens, !number)
  %x2, %imbalance1 = call @block(%x1, %norm1, %router1, %gate_up1, %down1)
      : (!tokens, !norm, !router, !gate_up, !down) -> (!tokens, !number)

  %normed = gf.rms_norm %x2, %norm2 epsilon(1.0e-6) : (!tokens, !norm) -> !tokens
  %logits = gf.linear %normed, %head : (!tokens, !head) -> !logits
  %entropy = gf.cross_entropy %logits, %labels : (!logits, !labels) -> !number

  %weight = gf.constant dense<0.01> : !number
  %imbalance = gf.add %imbalance0, %imbalance1 : !number
  %penalty = gf.mul %imbalance, %weight : !number
  %loss = gf.add %entropy, %penalty : !number
  return %loss : !number
}
