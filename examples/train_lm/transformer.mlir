// A small transformer on bytes. Each of its two blocks has causal attention with
// rotary embeddings, and then a mixture of experts. It predicts every next byte.

// `?x?` is the number of sequences and their length, and `?` is their product.
!bytes = tensor<?x?xi32>
!sequences = tensor<?x?x128xf32>
!tokens = tensor<?x128xf32>
!both = tensor<?x128xf32>
!hidden = tensor<?x64xf32>
!logits = tensor<?x256xf32>
!number = tensor<f32>

!by_byte = tensor<256x128xf32>
!norm = tensor<128xf32>
!square = tensor<128x128xf32>
!router = tensor<8x128xf32>
!gate_up = tensor<8x128x128xf32>
!down = tensor<8x128x64xf32>

!split = tensor<?x?x4x32xf32>
!heads = tensor<?x4x?x32xf32>
!half = tensor<?x4x?x16xf32>
!rates = tensor<1x1x1x16xf32>
!angles = tensor<1x1x?x16xf32>
!pairs = tensor<?x4x?x?xf32>
!down_rows = tensor<1x1x?x1xi32>
!along_rows = tensor<1x1x1x?xi32>
!mask = tensor<1x1x?x?xi1>

!scores = tensor<?x8xf32>
!gates = tensor<?x2xf32>
!choices = tensor<?x2xi32>
!offsets = tensor<9xi32>
!slots = tensor<?xi32>
!experts = tensor<8xf32>

func.func private @project(%x: !sequences, %weight: !square) -> !heads {
  %projected = gf.linear %x, %weight : (!sequences, !square) -> !sequences
  %split = gf.reshape %projected : (!sequences) -> !split
  %heads = gf.transpose %split permutation[0, 2, 1, 3] : (!split) -> !heads
  return %heads : !heads
}

// Turns elements i and i + 16 of a head by its position over 10000^(i / 16).
func.func private @rotate(%x: !heads) -> !heads {
  %a = gf.slice %x axis(3) start(0) stop(16) : (!heads) -> !half
  %b = gf.slice %x axis(3) start(16) stop(32) : (!heads) -> !half

  %pair = gf.positions %a axis(3) : (!half) -> tensor<1x1x1x16xi32>
  %i = gf.cast %pair : (tensor<1x1x1x16xi32>) -> !rates
  %decay = gf.constant dense<-0.575646273> : !number
  %exponents = gf.mul %i, %decay : (!rates, !number) -> !rates
  %rates = gf.exp %exponents : !rates
  %position = gf.positions %a axis(2) : (!half) -> !down_rows
  %time = gf.cast %position : (!down_rows) -> tensor<1x1x?x1xf32>
  %angles = gf.mul %time, %rates : (tensor<1x1x?x1xf32>, !rates) -> !angles
  %cos = gf.cos %angles : !angles
  %sin = gf.sin %angles : !angles

  %a_cos = gf.mul %a, %cos : (!half, !angles) -> !half
  %a_sin = gf.mul %a, %sin : (!half, !angles) -> !half
  %b_cos = gf.mul %b, %cos : (!half, !angles) -> !half
  %b_sin = gf.mul %b, %sin : (!half, !angles) -> !half
  %first = gf.sub %a_cos, %b_sin : !half
  %second = gf.add %b_cos, %a_sin : !half
  %turned = gf.concat %first, %second axis(3) : (!half, !half) -> !heads
  return %turned : !heads
}

// Attention as its formula has it, with a norm and a residual. No tensor of type
// !pairs is ever stored.
func.func private @attention(%x: !sequences, %norm: !norm, %query: !square, %key: !square,
                             %value: !square, %output: !square) -> !sequences {
  %normed = gf.rms_norm %x, %norm epsilon(1.0e-6) : (!sequences, !norm) -> !sequences
  %queries = call @project(%normed, %query) : (!sequences, !square) -> !heads
  %keys = call @project(%normed, %key) : (!sequences, !square) -> !heads
  %v = call @project(%normed, %value) : (!sequences, !square) -> !heads
  %q = call @rotate(%queries) : (!heads) -> !heads
  %k = call @rotate(%keys) : (!heads) -> !heads

  %products = gf.matmul %q, %k transpose_rhs : (!heads, !heads) -> !pairs
  %scale = gf.constant dense<0.176776695> : !number // 1 / sqrt(32)
  %scores = gf.mul %products, %scale : (!pairs, !number) -> !pairs
  %now = gf.positions %scores axis(2) : (!pairs) -> !down_rows
  %then = gf.positions %scores axis(3) : (!pairs) -> !along_rows
  %is_past = gf.compare %then, %now predicate<le> : (!along_rows, !down_rows) -> !mask
  %never = gf.constant dense<0xFF800000> : !number // -infinity
  %logits = gf.select %is_past, %scores, %never : (!mask, !pairs, !number) -> !pairs
  %p = gf.softmax %logits : !pairs
  %heads = gf.matmul %p, %v : (!pairs, !heads) -> !heads

  %split = gf.transpose %heads permutation[0, 2, 1, 3] : (!heads) -> !split
  %joined = gf.reshape %split : (!split) -> !sequences
  %change = gf.linear %joined, %output : (!sequences, !square) -> !sequences
  %out = gf.add %x, %change : !sequences
  return %out : !sequences
}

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
func.func private @experts(%x: !tokens, %norm: !norm, %router: !router,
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
    %contexts: !bytes, %labels: !bytes, %embedding: !by_byte {gf.grad},
    %attention_norm0: !norm {gf.grad}, %query0: !square {gf.grad}, %key0: !square {gf.grad},
    %value0: !square {gf.grad}, %output0: !square {gf.grad},
    %norm0: !norm {gf.grad}, %router0: !router {gf.grad},
    %gate_up0: !gate_up {gf.grad}, %down0: !down {gf.grad},
    %attention_norm1: !norm {gf.grad}, %query1: !square {gf.grad}, %key1: !square {gf.grad},
    %value1: !square {gf.grad}, %output1: !square {gf.grad},
    %norm1: !norm {gf.grad}, %router1: !router {gf.grad},
    %gate_up1: !gate_up {gf.grad}, %down1: !down {gf.grad},
    %norm2: !norm {gf.grad}, %head: !by_byte {gf.grad}) -> (!number {gf.name = "loss"}) {
  %x0 = gf.embedding %embedding, %contexts : (!by_byte, !bytes) -> !sequences
  %seen0 = call @attention(%x0, %attention_norm0, %query0, %key0, %value0, %output0)
      : (!sequences, !norm, !square, !square, !square, !square) -> !sequences
  %rows0 = gf.reshape %seen0 : (!sequences) -> !tokens
  %mixed0, %imbalance0 = call @experts(%rows0, %norm0, %router0, %gate_up0, %down0)
      : (!tokens, !norm, !router, !gate_up, !down) -> (!tokens, !number)
  %x1 = gf.reshape %mixed0 : (!tokens) -> !sequences
  %seen1 = call @attention(%x1, %attention_norm1, %query1, %key1, %value1, %output1)
      : (!sequences, !norm, !square, !square, !square, !square) -> !sequences
  %rows1 = gf.reshape %seen1 : (!sequences) -> !tokens
  %mixed1, %imbalance1 = call @experts(%rows1, %norm1, %router1, %gate_up1, %down1)
      : (!tokens, !norm, !router, !gate_up, !down) -> (!tokens, !number)

  %normed = gf.rms_norm %mixed1, %norm2 epsilon(1.0e-6) : (!tokens, !norm) -> !tokens
  %logits = gf.linear %normed, %head : (!tokens, !by_byte) -> !logits
  %next = gf.reshape %labels : (!bytes) -> tensor<?xi32>
  %entropy = gf.cross_entropy %logits, %next : (!logits, tensor<?xi32>) -> !number

  %weight = gf.constant dense<0.01> : !number
  %imbalance = gf.add %imbalance0, %imbalance1 : !number
  %penalty = gf.mul %imbalance, %weight : !number
  %loss = gf.add %entropy, %penalty : !number
  return %loss : !number
}
