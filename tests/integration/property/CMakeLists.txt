tiledag_add_test(property)

# NVRTC takes minutes over the pairs of primitives, so they are tests of their own.
set_property(TEST property APPEND PROPERTY ENVIRONMENT_MODIFICATION GTEST_FILTER=set:-*Pairs.*)
foreach(kind Integers Floats)
  tiledag_register_test(pairs_of_${kind} property_test --gtest_filter=*Pairs.Of${kind}*)
  set_tests_properties(pairs_of_${kind} PROPERTIES COST 100) # so that they start first
endforeach()

# The same properties for a lesser CPU, and for GPUs that lack the newer conversions.
function(register_variant name filter setting)
  tiledag_register_test(property_${name} ${CMAKE_COMMAND} -E env ${setting}
                        $<TARGET_FILE:property_test> --gtest_filter=${filter})
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  register_variant(x86-64-v3 */cpu TILEDAG_CPU=x86-64-v3)
  # AVX-512's schedules and masks, in vectors that LLVM splits for AVX2.
  register_variant(avx512 */cpu-*Pairs.* "TILEDAG_TEST_AVX512=1;TILEDAG_TEST_CASES=40")
endif()
register_variant(sm_75 */cuda-*Pairs.* TILEDAG_SIM_ARCH=75)
register_variant(sm_80 */cuda-*Pairs.* TILEDAG_SIM_ARCH=80)
