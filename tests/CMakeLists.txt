if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cuda_sim/CMakeLists.txt)
  find_package(GTest CONFIG QUIET)
  add_subdirectory(cuda_sim)
endif()

find_package(GTest CONFIG QUIET)
find_package(rapidcheck CONFIG QUIET)
if(NOT GTest_FOUND OR NOT rapidcheck_FOUND)
  message(STATUS "tiledag: the tests need GoogleTest and RapidCheck, and are left out")
  return()
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(tiledag_test_support STATIC ${support_sources})
tiledag_compile_options(tiledag_test_support)
target_include_directories(tiledag_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tiledag_test_support
  PUBLIC tiledag::tiledag fmt::fmt GTest::gmock rapidcheck ${CMAKE_DL_LIBS})

# Makes the program NAME_test of the calling folder's sources, and a test that runs it.
function(tiledag_add_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  tiledag_compile_options(${name}_test)
  target_link_libraries(${name}_test PRIVATE tiledag_test_support)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()

file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(REMOVE_ITEM lists cuda_sim/CMakeLists.txt)
foreach(list ${lists})
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
