# The simulated CUDA driver. It needs only the standard library, and is never installed.
file(GLOB sim_sources CONFIGURE_DEPENDS ptx/*.cpp machine/*.cpp instructions/*.cpp driver/*.cpp)
add_library(tiledag_cuda_sim SHARED ${sim_sources})
target_include_directories(tiledag_cuda_sim PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# Optimised in every build, since other tests spend their time in it.
tiledag_compile_options(tiledag_cuda_sim)
target_compile_options(tiledag_cuda_sim PRIVATE -O2 -fno-math-errno)
find_package(Threads REQUIRED)
target_link_libraries(tiledag_cuda_sim PRIVATE Threads::Threads)
# Its state outlives any dlclose, as a real driver's does.
target_link_options(tiledag_cuda_sim PRIVATE LINKER:-z,nodelete)
set_target_properties(tiledag_cuda_sim PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
tiledag_group_sources(tiledag_cuda_sim)
