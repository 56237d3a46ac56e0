add_subdirectory(gated_scale)
tiledag_compile_options(gated_scale -O0)
tiledag_register_test(example_gated_scale gated_scale)
set_tests_properties(example_gated_scale PROPERTIES PASS_REGULAR_EXPRESSION "^y = 0.5 0 1.5 2 0 3\n")
