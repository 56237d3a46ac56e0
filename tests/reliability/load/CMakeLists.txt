# These are about compiled code, of which a build without LLVM has none for the CPU.
if(NOT TILEDAG_LLVM)
  return()
endif()
tiledag_add_test(load)
target_include_directories(load_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)

add_library(load_plugin MODULE plugin/plugin.cpp)
tiledag_compile_options(load_plugin -O0)
target_link_libraries(load_plugin PRIVATE tiledag::tiledag)
# A library that exports one of GCC's unique symbols is never unloaded.
target_compile_options(load_plugin PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>)
set_target_properties(load_plugin PROPERTIES CXX_VISIBILITY_PRESET hidden)

add_executable(load_plugin_host plugin/host.cpp)
tiledag_compile_options(load_plugin_host -O0)
target_link_libraries(load_plugin_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(load_plugin_host load_plugin)
tiledag_register_test(load_plugin load_plugin_host $<TARGET_FILE:load_plugin>)
set_property(TEST load_plugin PROPERTY ENVIRONMENT TILEDAG_NUM_THREADS=4)
