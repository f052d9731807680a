// The kernel behind `StridedCopy`. It is PTX, which the driver compiles for any
// GPU, so that a plan with its own cubins needs no NVRTC for strided tensors.
#pragma once

#include "runtime/core/Strides.h"

namespace gradfuse::runtime {

constexpr const char *kCopyKernelName = "gradfuse_copy_strided";
constexpr int kCopyKernelThreads = 256;

static_assert(sizeof(StridedCopy::Axis) == 24 &&
              sizeof(StridedCopy::axes) == 408);

constexpr const char *kCopyKernelPtx = R"(
.version 7.0
.target sm_80
.address_size 64

.visible .entry gradfuse_copy_strided(
    .param .u64 toParam, .param .u64 fromParam, .param .u64 countParam,
    .param .u32 unitParam, .param .u32 rankParam,
    .param .align 8 .b8 axesParam[408])
{
  .reg .pred %p;
  .reg .b16 %half;
  .reg .b32 %unit, %left, %threads, %r<4>;
  .reg .b64 %index, %step, %count, %rest, %quotient, %position;
  .reg .b64 %axis, %size, %stride, %to, %from;

  ld.param.u64 %count, [countParam];
  ld.param.u32 %unit, [unitParam];
  mov.u32 %threads, %ntid.x;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %tid.x;
  mov.u32 %r2, %nctaid.x;
  mad.lo.u32 %r0, %r0, %threads, %r1;
  cvt.u64.u32 %index, %r0;
  mul.wide.u32 %step, %r2, %threads;

NEXT_UNIT:
  setp.ge.u64 %p, %index, %count;
  @%p bra DONE;
  ld.param.u64 %to, [toParam];
  ld.param.u64 %from, [fromParam];
  cvta.to.global.u64 %to, %to;
  cvta.to.global.u64 %from, %from;
  ld.param.u32 %left, [rankParam];
  mov.u64 %axis, axesParam;
  mov.u64 %rest, %index;
  add.u64 %index, %index, %step;

NEXT_AXIS:
  ld.param.u64 %size, [%axis];
  div.u64 %quotient, %rest, %size;
  mul.lo.u64 %position, %quotient, %size;
  sub.u64 %position, %rest, %position;
  mov.u64 %rest, %quotient;
  ld.param.u64 %stride, [%axis+8];
  mad.lo.u64 %to, %position, %stride, %to;
  ld.param.u64 %stride, [%axis+16];
  mad.lo.u64 %from, %position, %stride, %from;
  add.u64 %axis, %axis, 24;
  sub.u32 %left, %left, 1;
  setp.ne.u32 %p, %left, 0;
  @%p bra NEXT_AXIS;

  setp.eq.u32 %p, %unit, 16;
  @%p ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%from];
  @%p st.global.v4.b32 [%to], {%r0, %r1, %r2, %r3};
  setp.eq.u32 %p, %unit, 8;
  @%p ld.global.v2.b32 {%r0, %r1}, [%from];
  @%p st.global.v2.b32 [%to], {%r0, %r1};
  setp.eq.u32 %p, %unit, 4;
  @%p ld.global.b32 %r0, [%from];
  @%p st.global.b32 [%to], %r0;
  setp.eq.u32 %p, %unit, 2;
  @%p ld.global.b16 %half, [%from];
  @%p st.global.b16 [%to], %half;
  setp.eq.u32 %p, %unit, 1;
  @%p ld.global.u8 %half, [%from];
  @%p st.global.u8 [%to], %half;
  bra NEXT_UNIT;

DONE:
  ret;
}
)";

} // namespace gradfuse::runtime
