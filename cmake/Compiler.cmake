# How the project's own targets are compiled.

include(CheckLinkerFlag)

# Linking LLVM takes GNU ld many times longer than it takes these.
foreach(linker mold lld gold)
  check_linker_flag(CXX -fuse-ld=${linker} TILEDAG_HAS_${linker})
  if(TILEDAG_HAS_${linker})
    set(TILEDAG_LINKER_FLAG -fuse-ld=${linker})
    break()
  endif()
endforeach()

# Compiles the sources of each folder together, since most of the time goes into shared headers.
# A large folder is cut into several groups, so that no core waits long for another.
function(tiledag_group_sources target)
  set(group_bytes 150000)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(LENGTH sources count)
  if(count LESS 2)
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes an included source for a header, where anonymous namespaces are suspect.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(IS_PREFIX TILEDAG_GENERATED_DIR "${folder}" is_generated)
    if(is_generated)
      continue()
    endif()
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER "${folder}" folder)
    if(NOT DEFINED bytes_before_${folder})
      set(bytes_before_${folder} 0)
    endif()
    math(EXPR group "${bytes_before_${folder}} / ${group_bytes}")
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${folder}_${group})
    file(SIZE ${path} bytes)
    math(EXPR bytes_before_${folder} "${bytes_before_${folder}} + ${bytes}")
  endforeach()
endfunction()

# Every target of the project calls this. The second argument is a release build's optimisation,
# -O2 if none is given: the speed of kernels is the JIT's work, so -O3 would only slow the build.
function(tiledag_compile_options target)
  set(optimisation -O2)
  if(ARGC GREATER 1)
    set(optimisation ${ARGV1})
  endif()
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  # The interpreter and the tests' references must round each operation as it is written.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra
                                           $<$<BOOL:${TILEDAG_WERROR}>:-Werror>
                                           $<$<CONFIG:Release>:${optimisation}>)
  target_link_options(${target} PRIVATE ${TILEDAG_LINKER_FLAG})
  if(TILEDAG_UNITY)
    cmake_language(EVAL CODE "cmake_language(DEFER CALL tiledag_group_sources ${target})")
  endif()
endfunction()
