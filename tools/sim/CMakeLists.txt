# The stand-in libcuda. It shares no code with the compiler or the kernels.
add_library(gradfuse_sim SHARED
  Fault.cpp
  driver/Context.cpp
  driver/Device.cpp
  driver/Driver.cpp
  driver/Errors.cpp
  driver/Graph.cpp
  driver/Image.cpp
  driver/Launch.cpp
  driver/Log.cpp
  driver/Memory.cpp
  driver/Module.cpp
  driver/ProcAddress.cpp
  driver/Stream.cpp
  driver/TensorMap.cpp
  driver/Timeline.cpp
  isa/AsyncCopy.cpp
  isa/Bits.cpp
  isa/BulkCopy.cpp
  isa/Cluster.cpp
  isa/Collective.cpp
  isa/Convert.cpp
  isa/Decoder.cpp
  isa/Float.cpp
  isa/Flow.cpp
  isa/Integer.cpp
  isa/Layout.cpp
  isa/Mbarrier.cpp
  isa/Memory.cpp
  isa/Mma.cpp
  isa/Move.cpp
  isa/Wgmma.cpp
  machine/Barriers.cpp
  machine/Block.cpp
  machine/ByteTally.cpp
  machine/Cluster.cpp
  machine/ControlFlow.cpp
  machine/GlobalMemory.cpp
  machine/Ordering.cpp
  machine/SharedMemory.cpp
  machine/Traffic.cpp
  machine/Warp.cpp
  ptx/Lexer.cpp
  ptx/Parser.cpp)
set_target_properties(gradfuse_sim PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gradfuse-sim
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  VISIBILITY_INLINES_HIDDEN ON)
target_link_libraries(gradfuse_sim PUBLIC gradfuse_cuda_headers)
target_link_options(gradfuse_sim PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:-Bsymbolic)
target_compile_options(gradfuse_sim PRIVATE
  -fopenmp-simd -fno-math-errno -fno-trapping-math -fno-semantic-interposition
  -ffp-contract=off
  $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
# Products of 16-bit and tf32 values are exact, so fusing them changes nothing.
set_source_files_properties(isa/Mma.cpp isa/Wgmma.cpp PROPERTIES
  COMPILE_OPTIONS -ffp-contract=fast)

include(CheckCXXSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_cxx_source_runs([[
    int main() {
      return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
               __builtin_cpu_supports("bmi2"));
    }]] GRADFUSE_HOST_HAS_AVX2)
endif()
option(GRADFUSE_SIM_AVX2 "Build the simulator for x86-64 with AVX2"
  ${GRADFUSE_HOST_HAS_AVX2})
if(GRADFUSE_SIM_AVX2)
  target_compile_options(gradfuse_sim PRIVATE -march=x86-64-v3)
endif()
