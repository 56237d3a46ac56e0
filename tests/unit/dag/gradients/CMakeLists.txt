tiledag_add_test(gradients)
