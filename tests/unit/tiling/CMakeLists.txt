tiledag_add_test(tiling)
