find_package(Threads REQUIRED)
# Both are used as headers only, so an installed runtime needs neither.
find_path(GRADFUSE_XXHASH_INCLUDE_DIR xxhash.h REQUIRED)
find_path(GRADFUSE_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)

file(GLOB_RECURSE device_headers CONFIGURE_DEPENDS cuda/device/*.cuh)
add_custom_command(OUTPUT EmbeddedHeaders.inc
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}/cuda/device
          -DOUTPUT=EmbeddedHeaders.inc
          -P ${CMAKE_CURRENT_SOURCE_DIR}/cuda/jit/EmbedHeaders.cmake
  DEPENDS ${device_headers} cuda/jit/EmbedHeaders.cmake
  VERBATIM)

add_library(gradfuse_runtime STATIC
  core/Arguments.cpp
  core/DLPack.cpp
  core/Device.cpp
  core/Dim.cpp
  core/Element.cpp
  core/Enqueue.cpp
  core/Executable.cpp
  core/Executor.cpp
  core/Graph.cpp
  core/Hash.cpp
  core/Layout.cpp
  core/MemoryPool.cpp
  core/Placement.cpp
  core/Plan.cpp
  core/Result.cpp
  core/Schedule.cpp
  core/ShapeBinder.cpp
  core/SizeExpr.cpp
  core/StatusBoard.cpp
  core/StatusPool.cpp
  core/Strides.cpp
  core/Tensor.cpp
  core/Timing.cpp
  core/Validate.cpp
  core/files/Files.cpp
  core/files/PlanFile.cpp
  core/files/Safetensors.cpp
  core/files/SafetensorsHeader.cpp
  cuda/CudaBackend.cpp
  cuda/CudaKernels.cpp
  cuda/Driver.cpp
  cuda/Gpu.cpp
  cuda/Nvtx.cpp
  cuda/PendingWork.cpp
  cuda/jit/Cache.cpp
  cuda/jit/Headers.cpp
  cuda/jit/Jit.cpp
  cuda/jit/Nvrtc.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/EmbeddedHeaders.inc)
add_library(gradfuse::runtime ALIAS gradfuse_runtime)
set_target_properties(gradfuse_runtime PROPERTIES EXPORT_NAME runtime)
target_compile_features(gradfuse_runtime PUBLIC cxx_std_20)
target_include_directories(gradfuse_runtime PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:include>)
target_include_directories(gradfuse_runtime SYSTEM PRIVATE
  ${GRADFUSE_CUDA_INCLUDE_DIR}
  ${GRADFUSE_JSON_INCLUDE_DIR}
  ${GRADFUSE_NVTX_INCLUDE_DIR}
  ${GRADFUSE_XXHASH_INCLUDE_DIR})
target_link_libraries(gradfuse_runtime PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# A wheel is built against a temporary folder, where nothing may be looked for later.
if(NOT SKBUILD)
  cmake_path(GET GRADFUSE_CUDA_INCLUDE_DIR PARENT_PATH toolkit)
endif()
set_property(SOURCE cuda/jit/Nvrtc.cpp PROPERTY COMPILE_DEFINITIONS
  GRADFUSE_BUILD_TOOLKIT="${toolkit}")
