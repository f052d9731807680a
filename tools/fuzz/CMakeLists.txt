# Without GRADFUSE_BUILD_FUZZERS these are only compiled, so that they keep up.
function(gradfuse_fuzzer extension source)
  set(name gradfuse-fuzz-${extension})
  if(GRADFUSE_BUILD_FUZZERS)
    add_executable(${name} ${source} Seeds.cpp)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT ${source} Seeds.cpp)
  endif()
  target_link_libraries(${name} PRIVATE gradfuse::runtime)
  target_compile_definitions(${name} PRIVATE
    GRADFUSE_FUZZ_SEEDS="${PROJECT_SOURCE_DIR}/test/runtime/data"
    GRADFUSE_FUZZ_EXTENSION=".${extension}")
endfunction()

gradfuse_fuzzer(plan PlanFuzzer.cpp)
gradfuse_fuzzer(safetensors SafetensorsFuzzer.cpp)
