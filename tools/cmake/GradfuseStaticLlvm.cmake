# Defines gradfuse::static_llvm: the archives of MLIR and LLVM that the compiler needs.
#
# Their own targets cannot serve. A distribution's MLIR archives link the shared LLVM, and its
# LLVM archives link shared libraries such as Z3, of which we use nothing.

# Adds the archive of `target`, and those that it links, to the list `archives`.
function(gradfuse_collect_archives target)
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL STATIC_LIBRARY)
    return()
  endif()
  get_target_property(path ${target} LOCATION)
  if(path IN_LIST archives)
    return()
  endif()
  list(APPEND archives ${path})
  get_target_property(links ${target} INTERFACE_LINK_LIBRARIES)
  string(REGEX MATCHALL "(LLVM|MLIR)[A-Za-z0-9]+" links "${links}")
  foreach(link IN LISTS links)
    if(TARGET ${link})
      gradfuse_collect_archives(${link})
    endif()
  endforeach()
  set(archives ${archives} PARENT_SCOPE)
endfunction()

function(gradfuse_add_static_llvm)
  set(archives)
  foreach(target
      MLIRArithDialect MLIRBytecodeReader MLIRFuncDialect MLIRFuncInlinerExtension MLIRMathDialect
      MLIRDialectUtils MLIROptLib MLIRParser MLIRTransforms
      LLVMOrcJIT LLVMPasses LLVM${LLVM_NATIVE_ARCH}CodeGen)
    if(TARGET ${target})
      get_target_property(type ${target} TYPE)
    endif()
    if(NOT TARGET ${target} OR NOT type STREQUAL STATIC_LIBRARY)
      message(FATAL_ERROR "GRADFUSE_STATIC_LLVM needs lib${target}.a, which the MLIR in "
        "${MLIR_DIR} lacks. Install its static libraries, or turn the option off.")
    endif()
    gradfuse_collect_archives(${target})
  endforeach()
  if(LLVM_ENABLE_ZLIB)
    find_library(GRADFUSE_ZLIB_ARCHIVE libz.a REQUIRED)
    list(APPEND archives ${GRADFUSE_ZLIB_ARCHIVE})
  endif()
  if(LLVM_ENABLE_ZSTD)
    find_library(GRADFUSE_ZSTD_ARCHIVE libzstd.a REQUIRED)
    list(APPEND archives ${GRADFUSE_ZSTD_ARCHIVE})
  endif()
  list(JOIN archives , archives)
  add_library(gradfuse::static_llvm INTERFACE IMPORTED GLOBAL)
  target_link_libraries(gradfuse::static_llvm INTERFACE
    "$<LINK_GROUP:RESCAN,${archives}>" ${CMAKE_DL_LIBS})
endfunction()

gradfuse_add_static_llvm()
