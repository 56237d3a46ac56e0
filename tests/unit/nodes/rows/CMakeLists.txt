tiledag_add_test(row_nodes)
