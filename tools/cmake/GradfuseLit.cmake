# lit runs every .mlir and .test file under test/, outside folders named Inputs.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_program(GRADFUSE_LIT lit HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
find_program(GRADFUSE_FILECHECK FileCheck REQUIRED
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm)
cmake_path(GET GRADFUSE_FILECHECK PARENT_PATH filecheck_dir)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

set(lit_command ${GRADFUSE_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME lit COMMAND ${lit_command})
add_custom_target(check-gradfuse COMMAND ${lit_command} USES_TERMINAL)
foreach(tool gradfuse-opt gradfuse-compile gradfuse-run gradfuse_runner train_lm)
  if(TARGET ${tool})
    add_dependencies(check-gradfuse ${tool})
  endif()
endforeach()
