tiledag_add_test(verify)
target_include_directories(verify_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
