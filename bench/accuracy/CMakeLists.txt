add_executable(tiledag_accuracy EXCLUDE_FROM_ALL main.cpp meter.cpp samples.cpp)
tiledag_compile_options(tiledag_accuracy)
# It compares billions of results, which is only bearable with vectorised loops.
target_compile_options(tiledag_accuracy PRIVATE -O3)
target_link_libraries(tiledag_accuracy PRIVATE tiledag::tiledag fmt::fmt Threads::Threads)
