# A program as it is written, with nothing fused.
add_library(gradfuse_op_by_op STATIC
  Feeds.cpp
  FindNan.cpp
  Flops.cpp
  NonFinite.cpp
  OpRunner.cpp
  PlainProgram.cpp
  Replay.cpp)
target_link_libraries(gradfuse_op_by_op PUBLIC gradfuse_compiler gradfuse_interpreter)
gradfuse_use_mlir(gradfuse_op_by_op)
