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

function(tiledag_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF)
  # The interpreter and the tests' references must round each operation as it is written.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra
                                           $<$<BOOL:${TILEDAG_WERROR}>:-Werror>)
  target_link_options(${target} PRIVATE ${TILEDAG_LINKER_FLAG})
endfunction()
