# The whole toolchain, for any Linux and without root. tools/dev uses it by itself.
name: gradfuse
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mlir=21.1
  - llvmdev=21.1
  - lit
  - gxx_linux-64
  - cmake>=3.24
  - ninja
  - ccache
  - python>=3.11
  - cuda-version=13.0
  - cuda-nvrtc-dev
  - cuda-cudart-dev
  - cuda-driver-dev
  - cuda-nvdisasm
  - cuda-nvtx-dev
  - benchmark
  - dlpack
  - gmock
  - gtest
  - nlohmann_json
  - xxhash
  - zlib
  - zstd
  - zstd-static
