tiledag_add_test(limits)
