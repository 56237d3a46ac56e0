cmake_minimum_required(VERSION 3.25)
project(tiledag VERSION 0.1.0 DESCRIPTION "A fusion compiler for CPUs and NVIDIA GPUs" LANGUAGES C CXX)

option(TILEDAG_LLVM "Compile CPU kernels with LLVM; without it they are interpreted" ON)
option(TILEDAG_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TILEDAG_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
add_subdirectory(src/tiledag)

if(TILEDAG_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
