tiledag_add_test(export)
find_program(TILEDAG_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
target_compile_definitions(export_test PRIVATE
  HOST_COMPILER="${CMAKE_CXX_COMPILER}" NVCC="$<$<BOOL:${TILEDAG_NVCC}>:${TILEDAG_NVCC}>"
  PROGRAMS="${CMAKE_CURRENT_SOURCE_DIR}/programs" SIMULATED_DRIVER="$<TARGET_FILE:tiledag_cuda_sim>")
