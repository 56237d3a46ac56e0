tiledag_add_test(dag)
