cmake_minimum_required(VERSION 3.24)
project(runtime_user LANGUAGES CXX)

if(NOT TARGET gradfuse::runtime)
  find_package(gradfuse REQUIRED COMPONENTS runtime)
endif()
add_executable(load_plan load_plan.cpp)
target_link_libraries(load_plan PRIVATE gradfuse::runtime)
