# Its nodes write their CPU kernels with the library's own pieces, whose headers name LLVM's types.
if(TILEDAG_LLVM)
  tiledag_add_test(node_contract)
  target_include_directories(node_contract_test SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
endif()
