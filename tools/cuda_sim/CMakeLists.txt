# The simulated CUDA driver. It needs only the standard library, and is never installed.
file(GLOB sim_sources CONFIGURE_DEPENDS ptx/*.cpp machine/*.cpp instructions/*.cpp driver/*.cpp)
add_library(tiledag_cuda_sim SHARED ${sim_sources})
target_include_directories(tiledag_cuda_sim PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# Optimised in every build, since other tests spend their time in it.
tiledag_compile_options(tiledag_cuda_sim)
target_compile_options(tiledag_cuda_sim PRIVATE -O2 -ftree-vectorize -fno-math-errno -fno-trapping-math)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  # The least that tiledag runs on. It gives the lane loops vectors and an FMA instruction.
  target_compile_options(tiledag_cuda_sim PRIVATE -march=x86-64-v3)
endif()
find_package(Threads REQUIRED)
target_link_libraries(tiledag_cuda_sim PRIVATE Threads::Threads)
# Its state outlives any dlclose, as a real driver's does.
target_link_options(tiledag_cuda_sim PRIVATE LINKER:-z,nodelete)
set_target_properties(tiledag_cuda_sim PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
tiledag_group_sources(tiledag_cuda_sim)

if(NOT TARGET GTest::gtest_main)
  return()
endif()

# Its tests call it through the toolkit's own cuda.h, and give it what the real NVRTC compiles.
if(NOT TILEDAG_NVRTC_LIBRARY OR NOT EXISTS "${TILEDAG_CUDA_INCLUDE_DIR}/cuda_fp8.h")
  add_test(NAME cuda_sim COMMAND ${CMAKE_COMMAND} -E echo "skipped: no CUDA toolkit")
  set_tests_properties(cuda_sim PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()
file(GLOB sim_tests CONFIGURE_DEPENDS tests/*.cpp)
add_executable(cuda_sim_test ${sim_tests})
tiledag_compile_options(cuda_sim_test -O0)
target_include_directories(cuda_sim_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(cuda_sim_test SYSTEM PRIVATE ${TILEDAG_CUDA_INCLUDE_DIR})
target_compile_definitions(cuda_sim_test PRIVATE CUDA_INCLUDE_DIR="${TILEDAG_CUDA_INCLUDE_DIR}")
# The witness for the matrix instructions. Without it, that test says skipped.
find_path(TILEDAG_CUTE_INCLUDE_DIR cute/atom/mma_traits_sm80.hpp HINTS ${TILEDAG_DEPS_DIR}/cutlass)
target_compile_definitions(cuda_sim_test PRIVATE
  CUTE_INCLUDE_DIR="$<$<BOOL:${TILEDAG_CUTE_INCLUDE_DIR}>:${TILEDAG_CUTE_INCLUDE_DIR}>")
target_link_libraries(cuda_sim_test
  PRIVATE tiledag_cuda_sim GTest::gtest_main GTest::gmock ${TILEDAG_NVRTC_LIBRARY})
tiledag_register_test(cuda_sim cuda_sim_test)
