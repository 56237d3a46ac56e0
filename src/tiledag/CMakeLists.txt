add_library(tiledag SHARED)
add_library(tiledag::tiledag ALIAS tiledag)
tiledag_compile_options(tiledag)
target_include_directories(tiledag PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_link_libraries(tiledag PRIVATE fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(tiledag PRIVATE -fno-semantic-interposition)
set_target_properties(tiledag PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS dag/*.cpp tiling/*.cpp codegen/*.cpp runtime/*.cpp ops/*.cpp)
if(TILEDAG_LLVM)
  list(FILTER sources EXCLUDE REGEX "/runtime/cpu/without_llvm\\.cpp$")
  target_link_libraries(tiledag PRIVATE $<BUILD_INTERFACE:tiledag_llvm>)
else()
  list(FILTER sources EXCLUDE REGEX "/(codegen/cpu|runtime/cpu/jit)/[^/]*$")
endif()
target_sources(tiledag PRIVATE ${sources})

# PyTorch, Triton and Numba bring their own LLVM, so none of ours may be visible.
target_link_options(tiledag PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                    LINKER:--as-needed LINKER:--gc-sections)
