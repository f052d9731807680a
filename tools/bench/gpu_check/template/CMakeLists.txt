# The root of a folder that `tools/gpu-check pack` made: the runtime, and the
# library that the scripts call it through.
cmake_minimum_required(VERSION 3.20)
project(gradfuse_gpu_check LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
add_compile_options(-O2)
include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

set(GRADFUSE_JSON_INCLUDE_DIR ${PROJECT_SOURCE_DIR}/third_party)
set(GRADFUSE_XXHASH_INCLUDE_DIR ${PROJECT_SOURCE_DIR}/third_party)
include(tools/cmake/GradfuseCuda.cmake)
add_subdirectory(runtime)
add_subdirectory(tools/bench)
