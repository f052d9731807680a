find_package(benchmark QUIET)
if(benchmark_FOUND AND TARGET gradfuse_sim)
  add_executable(gradfuse-bench-host HostTime.cpp)
  target_link_libraries(gradfuse-bench-host PRIVATE
    gradfuse::runtime gradfuse_sim benchmark::benchmark)
  target_compile_definitions(gradfuse-bench-host PRIVATE
    GRADFUSE_SIM_LIBRARY="$<TARGET_FILE:gradfuse_sim>")
endif()

# gpu-check carries gradfuse_gpu_runner to a host with no LLVM, so that one lacks the CPU device.
add_library(gradfuse_runner_parts OBJECT ../cli/TrainingStep.cpp)
target_link_libraries(gradfuse_runner_parts PUBLIC gradfuse_report)
target_include_directories(gradfuse_runner_parts SYSTEM PUBLIC ${GRADFUSE_JSON_INCLUDE_DIR})
foreach(runner gradfuse_runner gradfuse_gpu_runner)
  add_library(${runner} MODULE Runner.cpp)
  target_link_libraries(${runner} PRIVATE gradfuse_runner_parts)
endforeach()
if(TARGET gradfuse::cpu)
  target_link_libraries(gradfuse_runner PRIVATE gradfuse::cpu)
  target_compile_definitions(gradfuse_runner PRIVATE GRADFUSE_RUNNER_HAS_CPU)
endif()
