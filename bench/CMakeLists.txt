# What bench/native.py loads. The rooflines are optimised in every kind of build.
add_library(tiledag_bench MODULE native.cpp roofline.cpp)
tiledag_compile_options(tiledag_bench)
target_compile_options(tiledag_bench PRIVATE -O2 -ffp-contract=fast)
target_link_libraries(tiledag_bench PRIVATE tiledag::tiledag Threads::Threads)
set_target_properties(tiledag_bench PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
