# The Python package. A build leaves it in BUILD/python, ready for PYTHONPATH. Only a wheel's build
# installs it.

function(tiledag_can_build_for result python)
  execute_process(COMMAND ${python} -c "from importlib.util import find_spec as f; assert f('nanobind') and f('numpy')"
                  RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Unless Python_EXECUTABLE is given, the environment that scripts/install-deps makes comes first.
set(cache_home $ENV{XDG_CACHE_HOME})
if(NOT cache_home)
  set(cache_home $ENV{HOME}/.cache)
endif()
find_program(Python_EXECUTABLE python3 HINTS ${cache_home}/tiledag/bench-env/bin
             VALIDATOR tiledag_can_build_for)
if(Python_EXECUTABLE)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module NumPy)
endif()
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND OR NOT TILEDAG_DLPACK_INCLUDE_DIR)
  set(needs "Python 3.11 or later with its headers, nanobind and NumPy, and DLPack's header")
  if(SKBUILD OR TILEDAG_REQUIRE_ALL_TESTS)
    message(FATAL_ERROR "tiledag: the Python package needs ${needs}. See scripts/install-deps.")
  endif()
  message(STATUS "tiledag: the Python package is left out, as it needs ${needs}")
  return()
endif()

set(package_sources ${PROJECT_SOURCE_DIR}/python/tiledag)
set(package ${PROJECT_BINARY_DIR}/python/tiledag)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(tiledag_python_core NOMINSIZE PROTECT_STACK NB_SUPPRESS_WARNINGS ${sources})
tiledag_compile_options(tiledag_python_core)
target_link_libraries(tiledag_python_core PRIVATE tiledag::tiledag tiledag_dlpack fmt::fmt Python::NumPy)
set_target_properties(tiledag_python_core PROPERTIES OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})

# An RPATH, unlike a RUNPATH, leaves the interpreter's own in force. So under conda, importing
# tiledag first does not load a system libstdc++ that is too old for PyTorch.
target_link_options(tiledag_python_core PRIVATE LINKER:--disable-new-dtags)

# nanobind's own code is on no warm path, and most of its build time goes into shared headers.
get_target_property(nanobind_library tiledag_python_core LINK_LIBRARIES)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind")
target_compile_options(${nanobind_library} PRIVATE $<$<CONFIG:Release>:-O1>)

# Links, so that a change to the Python code needs no build. Those to files that are gone go too.
file(GLOB_RECURSE links ${package}/*.py)
if(links)
  file(REMOVE ${links})
endif()
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${package_sources}
     ${package_sources}/*.py ${package_sources}/*.pyi ${package_sources}/py.typed)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${package_sources}/${file} ${package}/${file} SYMBOLIC)
endforeach()

# What an installer would write, so that PyTorch finds the back end in a build folder too.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "torch_backend:")
string(REPLACE "\"" "" entry_point "${entry_point}")
set(metadata ${PROJECT_BINARY_DIR}/python/tiledag.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: tiledag\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")

set(write_stub ${PROJECT_SOURCE_DIR}/python/write_operator_stub.py)
add_custom_command(OUTPUT ${package}/_operators.pyi
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_BINARY_DIR}/python
          ${Python_EXECUTABLE} -B -P ${write_stub} ${package}/_operators.pyi
  DEPENDS tiledag_python_core tiledag ${write_stub} ${package_sources}/_functions/_operator.py)
add_custom_target(tiledag_python ALL DEPENDS ${package}/_operators.pyi)

if(TILEDAG_CLI)
  file(MAKE_DIRECTORY ${package}/bin)
  file(CREATE_LINK ${PROJECT_BINARY_DIR}/tiledag ${package}/bin/tiledag SYMBOLIC)
endif()

if(SKBUILD)
  install(TARGETS tiledag_python_core DESTINATION .)
  install(FILES ${package}/_operators.pyi DESTINATION .)
  # fmt is the one shared library of ours that a Linux system may lack.
  get_target_property(fmt_type fmt::fmt TYPE)
  if(fmt_type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:fmt::fmt> RENAME $<TARGET_SONAME_FILE_NAME:fmt::fmt> TYPE LIB)
  endif()
  foreach(carried libfmt-dev llvm-${LLVM_VERSION_MAJOR}-dev)
    install(FILES /usr/share/doc/${carried}/copyright RENAME ${carried} DESTINATION licenses OPTIONAL)
  endforeach()
endif()
