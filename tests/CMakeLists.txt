# Registers a test, with a cache folder of the build's own in place of the user's.
function(tiledag_register_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT_MODIFICATION TILEDAG_CACHE_DIR=set:${PROJECT_BINARY_DIR}/test-cache)
endfunction()

function(tiledag_leave_out_tests reason)
  if(TILEDAG_REQUIRE_ALL_TESTS)
    message(FATAL_ERROR "tiledag: ${reason}")
  endif()
  message(STATUS "tiledag: ${reason}, and are left out; scripts/test installs what they need")
endfunction()

find_package(GTest CONFIG QUIET)

# These two are also built where there is no GoogleTest.
add_subdirectory(../tools/cuda_sim ../tools/cuda_sim)
add_subdirectory(../tools/gpu_check ../tools/gpu_check)

find_package(rapidcheck CONFIG QUIET)
if(NOT GTest_FOUND OR NOT rapidcheck_FOUND)
  tiledag_leave_out_tests("the tests need GoogleTest and RapidCheck")
  return()
endif()

file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(tiledag_test_support STATIC ${support_sources})
tiledag_compile_options(tiledag_test_support -Og)
target_include_directories(tiledag_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/tools)
add_dependencies(tiledag_test_support tiledag_cuda_sim)
target_link_libraries(tiledag_test_support
  PUBLIC tiledag::tiledag fmt::fmt GTest::gmock rapidcheck ${CMAKE_DL_LIBS})

# Makes BUILD/tests/NAME_test of the calling folder's sources, and a test that runs it. Tests take
# longer to optimise than to run; a second argument, such as -O2, is for those that do not.
function(tiledag_add_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  tiledag_filter_sources(sources)
  add_executable(${name}_test ${sources})
  tiledag_compile_options(${name}_test ${ARGN} -O0)
  target_link_libraries(${name}_test PRIVATE tiledag_test_support tiledag_dlpack)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  tiledag_register_test(${name} ${name}_test)
endfunction()

file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} unit/*/CMakeLists.txt
     unit/*/*/CMakeLists.txt integration/*/CMakeLists.txt reliability/*/CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(compatibility)
add_subdirectory(python)
