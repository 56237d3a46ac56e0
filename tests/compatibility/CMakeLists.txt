# What each release promised. docs/compatibility.md says what the release_* folders hold.

tiledag_add_test(compatibility)
target_compile_definitions(compatibility_test PRIVATE TILEDAG_RELEASES="${CMAKE_CURRENT_SOURCE_DIR}")

file(GLOB programs CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} release_*/program.cpp)
foreach(program IN LISTS programs)
  cmake_path(GET program PARENT_PATH release)
  add_executable(${release}_test ${program})
  tiledag_compile_options(${release}_test -O0)
  target_link_libraries(${release}_test PRIVATE tiledag_test_support)
  if(TILEDAG_CUDA_INCLUDE_DIR)
    target_include_directories(${release}_test SYSTEM PRIVATE ${TILEDAG_CUDA_INCLUDE_DIR}
                                                              ${TILEDAG_CUDA_INCLUDE_DIR}/cccl)
  endif()
  set_target_properties(${release}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  tiledag_register_test(${release} ${release}_test)
endforeach()

# tests/integration/cli has looked for this Python, and said if there is none.
if(TILEDAG_CLI AND TILEDAG_TEST_PYTHON)
  tiledag_register_test(compatibility_files ${TILEDAG_TEST_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
                        ${CMAKE_CURRENT_SOURCE_DIR} --build ${PROJECT_BINARY_DIR})
endif()
