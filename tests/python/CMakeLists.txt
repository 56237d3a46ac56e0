if(NOT TARGET tiledag_python)
  return()
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -c "
from importlib.util import find_spec
assert all(map(find_spec, ['pytest', 'torch', 'ml_dtypes', 'mpmath', 'cloudpickle']))"
                RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
if(NOT status EQUAL 0)
  tiledag_leave_out_tests("the Python tests need pytest, PyTorch, ml_dtypes, mpmath and cloudpickle")
  return()
endif()

# A few processes, as each takes seconds to import PyTorch. With pytest's log capture,
# Dynamo would spend its time on a trace of itself.
set(parts 4)
file(GLOB_RECURSE files CONFIGURE_DEPENDS test_*.py)
set(count 0)
foreach(file IN LISTS files)
  math(EXPR part "${count} % ${parts} + 1")
  math(EXPR count "${count} + 1")
  list(APPEND files_${part} ${file})
endforeach()
foreach(part RANGE 1 ${parts})
  tiledag_register_test(python_${part} ${Python_EXECUTABLE} -B -m pytest -q -rs -p no:cacheprovider
                        -p no:logging ${files_${part}} --build ${PROJECT_BINARY_DIR})
endforeach()
