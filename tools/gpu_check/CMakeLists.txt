# What scripts/gpu-check runs. None of it may need GoogleTest.

file(GLOB check_sources CONFIGURE_DEPENDS *.cpp ../../tests/support/cases/*.cpp)
add_executable(gpu_check ${check_sources})
tiledag_compile_options(gpu_check -Og)
target_include_directories(gpu_check PRIVATE .. ../../tests)
target_link_libraries(gpu_check PRIVATE tiledag::tiledag fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

add_library(gpu_check_formulas MODULE bench/formulas.cpp)
tiledag_compile_options(gpu_check_formulas -O1)
target_link_libraries(gpu_check_formulas PRIVATE tiledag::tiledag)

set_target_properties(gpu_check gpu_check_formulas PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A sample on the simulator keeps the program working between visits to a GPU.
tiledag_register_test(gpu_check ${CMAKE_COMMAND} -E env
  TILEDAG_CUDA_DRIVER=$<TARGET_FILE:tiledag_cuda_sim> $<TARGET_FILE:gpu_check> --every 101)
set_tests_properties(gpu_check PROPERTIES SKIP_RETURN_CODE 77)
