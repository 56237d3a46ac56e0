tiledag_add_test(dag_header)
target_link_libraries(dag_header_test PRIVATE tiledag_cli_parts)
target_compile_definitions(dag_header_test PRIVATE
  TILEDAG_OPERATOR_FILES="${CMAKE_CURRENT_SOURCE_DIR}/../operators")
