tiledag_add_test(matmul)
