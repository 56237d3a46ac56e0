# Uses tiledag as another project would. A sanitizer's flags must reach that project too.
foreach(way installed subdirectory fetched)
  tiledag_register_test(package_${way} ${CMAKE_COMMAND}
    -D WAY=${way} -D SOURCE=${PROJECT_SOURCE_DIR} -D BUILD=${PROJECT_BINARY_DIR}
    -D WORK=${CMAKE_CURRENT_BINARY_DIR}/${way} -D HAS_CLI=${TILEDAG_CLI}
    -D CXX=${CMAKE_CXX_COMPILER} -D "CXX_FLAGS=${CMAKE_CXX_FLAGS}"
    -D DEPS=${TILEDAG_DEPS_DIR} -D "HEADERS=${TILEDAG_HEADERS_DIR}"
    -P ${CMAKE_CURRENT_SOURCE_DIR}/use_package.cmake)
endforeach()
set_tests_properties(package_subdirectory PROPERTIES PROCESSORS 2)
