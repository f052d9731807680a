# Builds by itself, against an installed gradfuse or against a git URL:
#
#     cmake -S examples/cpp -B out -DCMAKE_PREFIX_PATH=PREFIX
#     cmake -S examples/cpp -B out -DGRADFUSE_URL=URL
cmake_minimum_required(VERSION 3.24)
project(gradfuse_example LANGUAGES CXX)

if(GRADFUSE_URL)
  include(FetchContent)
  FetchContent_Declare(gradfuse GIT_REPOSITORY ${GRADFUSE_URL} GIT_TAG main)
  FetchContent_MakeAvailable(gradfuse)
elseif(NOT TARGET gradfuse::graph)
  find_package(gradfuse 0.1 REQUIRED COMPONENTS graph cpu)
endif()

add_executable(train_moe train_moe.cpp)
target_link_libraries(train_moe PRIVATE gradfuse::graph gradfuse::cpu)
