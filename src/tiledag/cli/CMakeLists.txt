# All of the program but main, so that tests can link its parts.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(tiledag_cli_parts STATIC ${sources})
tiledag_compile_options(tiledag_cli_parts -O1)
target_link_libraries(tiledag_cli_parts
  PUBLIC tiledag::tiledag fmt::fmt ${CMAKE_DL_LIBS} PRIVATE nlohmann_json::nlohmann_json)

file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set_property(SOURCE host_compiler.cpp PROPERTY COMPILE_DEFINITIONS
  TILEDAG_SOURCE_DIR="${PROJECT_SOURCE_DIR}" TILEDAG_LIB_TO_INCLUDE="${lib_to_include}"
  TILEDAG_SONAME="$<TARGET_SONAME_FILE_NAME:tiledag>")

# CLI11 is slow to optimise, and runs once.
add_executable(tiledag_cli main.cpp)
tiledag_compile_options(tiledag_cli -O0)
target_link_libraries(tiledag_cli PRIVATE tiledag_cli_parts CLI11::CLI11)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(tiledag_cli PROPERTIES OUTPUT_NAME tiledag
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH $ORIGIN/${bin_to_lib})
