tiledag_add_test(cuda_matmul)

# The simulator is one GPU for the life of a process: sm_90 above.
foreach(architecture 75 80)
  tiledag_register_test(cuda_matmul_sm_${architecture} ${CMAKE_COMMAND} -E env
    TILEDAG_SIM_ARCH=${architecture} $<TARGET_FILE:cuda_matmul_test> --gtest_filter=*TileEdges*)
endforeach()
# With less shared memory, the widest tile is half as deep.
tiledag_register_test(cuda_matmul_sm_86 ${CMAKE_COMMAND} -E env
  TILEDAG_SIM_ARCH=86 $<TARGET_FILE:cuda_matmul_test> --gtest_filter=*columns256*)
