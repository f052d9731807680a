// A row's last vector has one live lane, and storing it must leave the next element alone.
// RUN: gradfuse-run %s --device=cpu --check --tokens=7

!x = tensor<?x3xbf16>
!w = tensor<66x3xbf16>
!h = tensor<?x66xbf16>
!a = tensor<?x33xbf16>

func.func @gated(%x: !x, %w: !w) -> (!a, !h) {
  %h = gf.linear %x, %w : (!x, !w) -> !h
  %a = gf.silu_mul %h : (!h) -> !a
  return %a, %h : !a, !h
}
