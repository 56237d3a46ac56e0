if(NOT TARGET tiledag_cli_parts)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS targets/*.cpp)
add_library(tiledag_fuzz_targets STATIC ${sources})
tiledag_compile_options(tiledag_fuzz_targets -O0)
target_link_libraries(tiledag_fuzz_targets PUBLIC tiledag_cli_parts)
target_include_directories(tiledag_fuzz_targets PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(tiledag_fuzz_targets PRIVATE
  TILEDAG_FUZZ_INPUTS="${CMAKE_CURRENT_SOURCE_DIR}/inputs")

# Every build replays the targets' inputs. The preset `sanitizers` also has the fuzzer.
tiledag_add_test(fuzz)
target_link_libraries(fuzz_test PRIVATE tiledag_fuzz_targets)

if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
  add_executable(tiledag_fuzzer fuzzer/main.cpp fuzzer/mutations.cpp)
  tiledag_compile_options(tiledag_fuzzer -O0)
  target_link_libraries(tiledag_fuzzer PRIVATE tiledag_fuzz_targets)
  target_link_options(tiledag_fuzzer PRIVATE -fsanitize=fuzzer)
endif()
