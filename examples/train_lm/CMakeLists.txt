# Builds by itself too: cmake -S examples/train_lm -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.24)
project(train_lm LANGUAGES CXX)

if(NOT TARGET gradfuse::compiler)
  find_package(gradfuse 0.1 REQUIRED COMPONENTS compiler)
endif()

add_executable(train_lm main.cpp Trainer.cpp)
target_link_libraries(train_lm PRIVATE gradfuse::compiler gradfuse::cpu)
target_compile_definitions(train_lm PRIVATE TRAIN_LM_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
