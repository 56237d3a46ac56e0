tiledag_add_test(numerics -O1)

# NVRTC takes most of the time, so its tests run beside the others.
set_tests_properties(numerics PROPERTIES ENVIRONMENT GTEST_FILTER=-*/cuda)
tiledag_register_test(numerics_cuda numerics_test --gtest_filter=*/cuda)

# sm_75 has the fewest native conversions, so it runs the most of their portable definitions.
tiledag_register_test(numerics_sm_75 ${CMAKE_COMMAND} -E env TILEDAG_SIM_ARCH=75
                      $<TARGET_FILE:numerics_test> --gtest_filter=*Conver*/cuda)
