# Run by `cmake --install`. The public headers are Ascend's, <tiledag/tiledag.h>, and all that they
# include; no list of them is kept.

cmake_policy(VERSION 3.25)
cmake_path(ABSOLUTE_PATH include_dir BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX})

# Appends to `pending` the project's headers that a file includes.
macro(follow_includes path)
  file(STRINGS ${path} lines REGEX "^#include <tiledag/")
  list(TRANSFORM lines REPLACE "^#include <([^>]*)>.*" "\\1")
  list(APPEND pending ${lines})
endmacro()

set(pending tiledag/tiledag.h)
file(GLOB_RECURSE ascend_headers RELATIVE ${source_root}/ascend ${source_root}/ascend/*.h)
foreach(header IN LISTS ascend_headers)
  cmake_path(GET header PARENT_PATH folder)
  file(INSTALL ${source_root}/ascend/${header} DESTINATION ${include_dir}/tiledag-ascend/${folder})
  follow_includes(${source_root}/ascend/${header})
endforeach()

set(installed "")
while(pending)
  list(POP_FRONT pending header)
  if(header IN_LIST installed)
    continue()
  endif()
  list(APPEND installed ${header})
  set(path ${source_root}/${header})
  if(NOT EXISTS ${path})
    set(path ${generated_root}/${header})
  endif()
  cmake_path(GET header PARENT_PATH folder)
  file(INSTALL ${path} DESTINATION ${include_dir}/${folder})
  follow_includes(${path})
endwhile()
