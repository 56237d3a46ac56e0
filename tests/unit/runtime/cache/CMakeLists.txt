tiledag_add_test(cache)
