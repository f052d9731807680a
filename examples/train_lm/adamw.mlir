// One step of AdamW on a flattened weight of any size. `gf.overwrites` writes
// each result over its argument, so it is one kernel and needs no other memory.

!all = tensor<?xf32>
!number = tensor<f32>

// The running mean after step `step`, and that mean without its bias toward 0.
func.func private @average(%mean: !all, %sample: !all, %beta: !number, %step: !number)
    -> (!all, !all) {
  %one = gf.constant dense<1.0> : !number
  %share = gf.sub %one, %beta : !number
  %old = gf.mul %mean, %beta : (!all, !number) -> !all
  %new = gf.mul %sample, %share : (!all, !number) -> !all
  %next = gf.add %old, %new : !all

  // 1 - beta^step
  %log = gf.log %beta : !number
  %exponent = gf.mul %log, %step : !number
  %power = gf.exp %exponent : !number
  %seen = gf.sub %one, %power : !number
  %unbiased = gf.div %next, %seen : (!all, !number) -> !all
  return %next, %unbiased : !all, !all
}

func.func @adamw(%weight: !all, %gradient: !all, %first: !all, %second: !all,
                 %step: !number, %rate: !number)
    -> (!all {gf.name = "next_weight", gf.overwrites = "weight"},
        !all {gf.name = "next_first", gf.overwrites = "first"},
        !all {gf.name = "next_second", gf.overwrites = "second"}) {
  %beta1 = gf.constant dense<0.9> : !number
  %beta2 = gf.constant dense<0.95> : !number
  %epsilon = gf.constant dense<1.0e-8> : !number
  %decay = gf.constant dense<0.01> : !number

  %square = gf.mul %gradient, %gradient : !all
  %next_first, %m = call @average(%first, %gradient, %beta1, %step)
      : (!all, !all, !number, !number) -> (!all, !all)
  %next_second, %v = call @average(%second, %square, %beta2, %step)
      : (!all, !all, !number, !number) -> (!all, !all)

  // weight - rate * (m / (sqrt(v) + epsilon) + decay * weight)
  %root = gf.sqrt %v : !all
  %scale = gf.add %root, %epsilon : (!all, !number) -> !all
  %direction = gf.div %m, %scale : !all
  %pull = gf.mul %weight, %decay : (!all, !number) -> !all
  %both = gf.add %direction, %pull : !all
  %change = gf.mul %both, %rate : (!all, !number) -> !all
  %next_weight = gf.sub %weight, %change : !all
  return %next_weight, %next_first, %next_second : !all, !all, !all
}
