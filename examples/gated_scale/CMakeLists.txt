# Copy this folder, then:
#   cmake -S . -B build -DCMAKE_PREFIX_PATH=<where tiledag is installed>
#   cmake --build build && build/gated_scale
cmake_minimum_required(VERSION 3.25)
project(gated_scale CXX)

if(NOT TARGET tiledag::tiledag)
  find_package(tiledag REQUIRED)
endif()

add_executable(gated_scale main.cpp)
target_link_libraries(gated_scale PRIVATE tiledag::tiledag)
