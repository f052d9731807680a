// The names under which stored IR of the first release has the trusted ops.
// Each decomposes into a check of its indices or offsets, and the trusted op.
#ifndef GF_CHECKED_OPS_TD
#define GF_CHECKED_OPS_TD

include "dialect/Graph/Base.td"

class GF_CheckedOp<string mnemonic> : GF_GraphOp<mnemonic, [GF_Composite]> {
  let summary = "`gfk." # mnemonic # "`, with its operands checked";
  let isInPython = 0;
}

def GF_CheckedGatherOp : GF_CheckedOp<"gather"> {
  let arguments = (ins GF_NumberTensor:$source, GF_I32Tensor:$index);
  let results = (outs GF_NumberTensor:$result);
}

def GF_CheckedGatherAlongOp : GF_CheckedOp<"gather_along"> {
  let arguments = (ins GF_NumberTensor:$source, GF_I32Tensor:$index);
  let results = (outs GF_NumberTensor:$result);
}

def GF_CheckedSortByKeyOp : GF_CheckedOp<"sort_by_key"> {
  let arguments = (ins GF_I32Tensor:$keys, GF_IntAttr:$num_keys);
  let results = (outs GF_I32Tensor:$offsets, GF_I32Tensor:$order,
                      GF_I32Tensor:$rank);
}

def GF_CheckedGroupOfRowOp : GF_CheckedOp<"group_of_row"> {
  let arguments = (ins GF_I32Tensor:$offsets);
  let results = (outs GF_I32Tensor:$result);
}

def GF_CheckedSegmentSumOp : GF_CheckedOp<"segment_sum"> {
  let arguments = (ins GF_FloatTensor:$x, GF_I32Tensor:$offsets);
  let results = (outs GF_F32Tensor:$result);
}

#endif // GF_CHECKED_OPS_TD
