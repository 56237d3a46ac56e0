tiledag_add_test(views)
