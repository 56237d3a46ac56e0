# Builds and runs consumer/ against tiledag, which it gets in the way that WAY names.

cmake_policy(VERSION 3.25)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(configure_consumer)
  run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B ${WORK}/build -G "Unix Makefiles"
      -D WAY=${WAY} -D CMAKE_CXX_COMPILER=${CXX} -D "CMAKE_CXX_FLAGS=${CXX_FLAGS}" ${ARGN})
endfunction()

function(build_and_run_consumer)
  run(${CMAKE_COMMAND} --build ${WORK}/build --parallel 2)
  run(${WORK}/build/consumer)
endfunction()

file(REMOVE_RECURSE ${WORK})
set(from_source -D TILEDAG_SOURCE=${SOURCE} -D TILEDAG_LLVM=OFF -D TILEDAG_DEPS_DIR=${DEPS}
                -D "TILEDAG_HEADERS_DIR=${HEADERS}")

if(WAY STREQUAL "installed")
  # Moved after it is installed, so that no path in it can be absolute.
  set(prefix "${WORK}/moved prefix")
  run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${WORK}/prefix)
  file(RENAME ${WORK}/prefix ${prefix})
  file(GLOB_RECURSE private RELATIVE ${prefix} ${prefix}/*)
  list(FILTER private INCLUDE REGEX "cuda_sim|tiledag/(cli|codegen|tiling)/|/builder\\.h$")
  if(private)
    message(FATAL_ERROR "these are not public, but were installed: ${private}")
  endif()
  configure_consumer(-D CMAKE_PREFIX_PATH=${prefix})
  build_and_run_consumer()
  if(HAS_CLI)
    run(${prefix}/bin/tiledag explain ${CMAKE_CURRENT_LIST_DIR}/consumer/halve_dag.h:Halve::OpDag f16:4)
  endif()
elseif(WAY STREQUAL "subdirectory")
  # This is also the build without LLVM, whose calls are interpreted.
  configure_consumer(${from_source})
  build_and_run_consumer()
else()
  # FetchContent ends in add_subdirectory, so its targets need not be built a second time.
  configure_consumer(${from_source})
endif()
file(REMOVE_RECURSE ${WORK})
