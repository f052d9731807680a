# What can be told from a plan alone. It needs no LLVM.
add_library(gradfuse_report STATIC
  Costs.cpp
  Explain.cpp
  LiveMemory.cpp
  MemoryPicture.cpp
  Tokens.cpp)
target_link_libraries(gradfuse_report PUBLIC gradfuse_runtime)
target_include_directories(gradfuse_report SYSTEM PRIVATE ${GRADFUSE_JSON_INCLUDE_DIR})
