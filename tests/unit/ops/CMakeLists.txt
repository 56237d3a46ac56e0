tiledag_add_test(ops)
