find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

if(TILEDAG_LLVM)
  include(${CMAKE_CURRENT_LIST_DIR}/Llvm.cmake)
endif()

# Only tests need these. The library loads NVRTC and the driver when it is first asked to.
find_path(TILEDAG_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
find_library(TILEDAG_NVRTC_LIBRARY nvrtc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES lib64 lib)
