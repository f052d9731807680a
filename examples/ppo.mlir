// PPO's clipped loss on the tokens that a policy chose, with a KL penalty against
// a reference policy.
//
// The loss needs only one log-probability for each token, so the logits never
// exist whole here either.

!tokens = tensor<?x64xbf16>
!head = tensor<1000x64xbf16>
!logits = tensor<?x1000xf32>
!actions = tensor<?xi64>
!each = tensor<?xf32>
!number = tensor<f32>

func.func @ppo(%x: !tokens {gf.grad}, %head: !head {gf.grad = f32}, %actions: !actions,
               %old_logp: !each, %reference_logp: !each, %advantage: !each)
    -> (!number {gf.name = "loss"}) {
  %logits = gf.linear %x, %head : (!tokens, !head) -> !logits
  %surprise = gf.cross_entropy %logits, %actions reduction<none> : (!logits, !actions) -> !each
  %logp = gf.neg %surprise : !each

  %policy = gf.ppo_clipped_policy %logp, %old_logp, %advantage clip_epsilon(0.2)
      : (!each, !each, !each) -> !number

  // Half the mean squared log-ratio estimates the KL divergence; its weight is 0.04.
  %squared = gf.mse %logp, %reference_logp : (!each, !each) -> !number
  %weight = gf.constant dense<0.02> : !number
  %penalty = gf.mul %squared, %weight : !number

  %loss = gf.add %policy, %penalty : !number
  return %loss : !number
}
