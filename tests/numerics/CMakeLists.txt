tiledag_add_test(numerics -O1)

# NVRTC takes most of the time, so its tests run beside the others.
set_tests_properties(numerics PROPERTIES ENVIRONMENT GTEST_FILTER=-*/cuda)
tiledag_register_test(numerics_cuda numerics_test --gtest_filter=*/cuda)
