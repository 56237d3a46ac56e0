tiledag_add_test(language)
target_link_libraries(language_test PRIVATE tiledag::ascend)
target_compile_definitions(language_test PRIVATE
  TILEDAG_DOCS="${PROJECT_SOURCE_DIR}/docs")

# The tests that run the host compiler do so through the command line's code.
if(TARGET tiledag_cli_parts)
  add_subdirectory(headers)
endif()
