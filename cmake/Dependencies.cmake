# Finds what the library and the program are built with.

include(${CMAKE_CURRENT_LIST_DIR}/Wheels.cmake)

# Defines `target`: the enclosing project's, the bare headers in TILEDAG_HEADERS_DIR, or the package's.
function(tiledag_find_library package target header debian_name)
  if(TARGET ${target})
    return()
  endif()
  if(TILEDAG_HEADERS_DIR AND EXISTS ${TILEDAG_HEADERS_DIR}/${header})
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${TILEDAG_HEADERS_DIR})
    target_compile_definitions(${target} INTERFACE ${ARGN})
    return()
  endif()
  find_package(${package} CONFIG QUIET)
  if(NOT TARGET ${target})
    message(FATAL_ERROR "tiledag needs ${package} (on Debian: apt-get install ${debian_name}). "
                        "scripts/install-deps installs all that it needs.")
  endif()
endfunction()

# Debian 12's header is older than the versioned capsules.
function(tiledag_is_recent_dlpack result folder)
  file(STRINGS ${folder}/dlpack/dlpack.h version REGEX "^#define DLPACK_M(AJ|IN)OR_VERSION")
  if(NOT version MATCHES "MAJOR_VERSION 1;.*MINOR_VERSION ([2-9]|[1-9][0-9])")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

macro(tiledag_find_dlpack)
  find_path(TILEDAG_DLPACK_INCLUDE_DIR dlpack/dlpack.h VALIDATOR tiledag_is_recent_dlpack
            HINTS ${TILEDAG_HEADERS_DIR} ${TILEDAG_DEPS_DIR}/include PATH_SUFFIXES tvm_ffi/include)
endmacro()

find_package(Threads REQUIRED)
tiledag_find_library(fmt fmt::fmt fmt/core.h libfmt-dev FMT_HEADER_ONLY)
if(TILEDAG_CLI)
  tiledag_find_library(CLI11 CLI11::CLI11 CLI/CLI.hpp libcli11-dev)
  tiledag_find_library(nlohmann_json nlohmann_json::nlohmann_json nlohmann/json.hpp nlohmann-json3-dev)
endif()
if(TILEDAG_LLVM)
  include(${CMAKE_CURRENT_LIST_DIR}/Llvm.cmake)
endif()

tiledag_find_dlpack()
if(NOT TILEDAG_DLPACK_INCLUDE_DIR)
  tiledag_fetch_from_wheel(dlpack fetch_error)
  tiledag_find_dlpack()
endif()
add_library(tiledag_dlpack INTERFACE)
if(TILEDAG_DLPACK_INCLUDE_DIR)
  target_include_directories(tiledag_dlpack SYSTEM INTERFACE ${TILEDAG_DLPACK_INCLUDE_DIR})
else()
  message(WARNING "Tensor::from_dlpack and to_dlpack are left out: no dlpack/dlpack.h of version "
                  "1.2 or later was found or fetched. Set TILEDAG_DLPACK_INCLUDE_DIR. ${fetch_error}")
endif()

# Drops from a list of sources those that need a dependency that is absent.
function(tiledag_filter_sources list)
  if(TILEDAG_LLVM)
    list(FILTER ${list} EXCLUDE REGEX "/runtime/cpu/without_llvm\\.cpp$")
  else()
    list(FILTER ${list} EXCLUDE REGEX "/(codegen/cpu|runtime/cpu/jit)/[^/]*$")
    list(FILTER ${list} EXCLUDE REGEX "/tiledag/nodes/[^/]*/cpu/")
  endif()
  if(NOT TILEDAG_DLPACK_INCLUDE_DIR)
    list(FILTER ${list} EXCLUDE REGEX "/[^/]*dlpack[^/]*$")
  endif()
  set(${list} ${${list}} PARENT_SCOPE)
endfunction()

# Only tests need these. The library loads NVRTC and the driver when it is first asked to.
find_path(TILEDAG_CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES include)
find_library(TILEDAG_NVRTC_LIBRARY nvrtc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES lib64 lib)
