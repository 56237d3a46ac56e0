# What bench/run.py loads, so that tiledag and its peers share one process.
add_library(tiledag_bench MODULE formulas.cpp roofline.cpp shim.cpp)
tiledag_compile_options(tiledag_bench)
target_link_libraries(tiledag_bench PRIVATE tiledag::tiledag Threads::Threads)
set_target_properties(tiledag_bench PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
