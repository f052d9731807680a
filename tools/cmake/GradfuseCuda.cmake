# Only CUDA's headers are needed to build: the driver and NVRTC load at run time.
find_path(GRADFUSE_CUDA_INCLUDE_DIR nvrtc.h REQUIRED
  HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda
  PATH_SUFFIXES include nvidia/cu13/include)
find_path(GRADFUSE_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h REQUIRED
  HINTS ${GRADFUSE_CUDA_INCLUDE_DIR} PATH_SUFFIXES nvidia/cu13/include)
add_library(gradfuse_cuda_headers INTERFACE)
target_include_directories(gradfuse_cuda_headers SYSTEM INTERFACE
  $<BUILD_INTERFACE:${GRADFUSE_CUDA_INCLUDE_DIR}>)

# For tests that read SASS.
find_program(GRADFUSE_NVDISASM nvdisasm HINTS ${GRADFUSE_CUDA_INCLUDE_DIR}/../bin)
