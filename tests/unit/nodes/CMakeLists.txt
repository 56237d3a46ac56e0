tiledag_add_test(nodes)
