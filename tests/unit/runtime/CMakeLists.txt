tiledag_add_test(runtime)
