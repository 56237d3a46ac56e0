add_library(cuda_interceptor MODULE interceptor/interceptor.cpp)
tiledag_compile_options(cuda_interceptor -O0)
target_include_directories(cuda_interceptor PRIVATE ${PROJECT_SOURCE_DIR}/src)

tiledag_add_test(faults)
add_dependencies(faults_test cuda_interceptor)
target_sources(faults_test PRIVATE ../../unit/runtime/cuda/fresh_process.cpp)
target_compile_definitions(faults_test PRIVATE SIMULATED_DRIVER="$<TARGET_FILE:tiledag_cuda_sim>"
                                               INTERCEPTOR="$<TARGET_FILE:cuda_interceptor>")
