# The program is tested from outside, on files that NumPy itself writes and reads.
if(NOT TILEDAG_CLI)
  return()
endif()

function(tiledag_has_test_modules result python)
  execute_process(COMMAND ${python} -c "import ml_dtypes, numpy, pytest"
                  RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(TILEDAG_TEST_PYTHON python3 HINTS ${TILEDAG_DEPS_DIR}/python/bin
             VALIDATOR tiledag_has_test_modules)
if(NOT TILEDAG_TEST_PYTHON)
  tiledag_leave_out_tests("the program's tests need NumPy, ml_dtypes and pytest")
  return()
endif()

tiledag_register_test(cli ${TILEDAG_TEST_PYTHON} -B -m pytest -q -rs -p no:cacheprovider
                      ${CMAKE_CURRENT_SOURCE_DIR} --build ${PROJECT_BINARY_DIR})
