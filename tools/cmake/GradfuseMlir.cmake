find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# The compiler's time goes to MLIR's own libraries, and its sources build slowly.
if(GRADFUSE_SANITIZE)
  set(GRADFUSE_MLIR_OPTIMIZATION -O0)
else()
  set(GRADFUSE_MLIR_OPTIMIZATION $<$<CONFIG:Release>:-O1>)
endif()

set(GRADFUSE_LLVM_LIBRARIES MLIR LLVM)
if(GRADFUSE_STATIC_LLVM)
  include(GradfuseStaticLlvm)
  set(GRADFUSE_LLVM_LIBRARIES gradfuse::static_llvm)
endif()

# Builds `target` against MLIR and LLVM.
function(gradfuse_use_llvm target)
  target_include_directories(${target} SYSTEM PRIVATE
    ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE
    "$<BUILD_INTERFACE:${GRADFUSE_LLVM_LIBRARIES}>" $<INSTALL_INTERFACE:gradfuse::shared_mlir>)
  # A precompiled header serves executables only if they too are built as PIC.
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${target} PRIVATE -fPIC ${GRADFUSE_MLIR_OPTIMIZATION})
endfunction()

# The same for a target that uses the dialects, with one precompiled header for all.
function(gradfuse_use_mlir target)
  gradfuse_use_llvm(${target})
  target_precompile_headers(${target} REUSE_FROM gradfuse_mlir_pch)
endfunction()

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/MlirPrecompiled.cpp CONTENT "")
add_library(gradfuse_mlir_pch OBJECT ${PROJECT_BINARY_DIR}/MlirPrecompiled.cpp)
add_dependencies(gradfuse_mlir_pch gradfuse_dialect_gen)
target_include_directories(gradfuse_mlir_pch SYSTEM PRIVATE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
set_target_properties(gradfuse_mlir_pch PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(gradfuse_mlir_pch PRIVATE -fPIC ${GRADFUSE_MLIR_OPTIMIZATION})
target_precompile_headers(gradfuse_mlir_pch PRIVATE
  ${CMAKE_CURRENT_LIST_DIR}/MlirPrecompiled.h)
