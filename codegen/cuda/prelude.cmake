# Builds prelude.cuh into the library as the string `cuda_prelude`.
set(prelude ${CMAKE_CURRENT_LIST_DIR}/prelude.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${prelude})
file(READ ${prelude} prelude_bytes HEX)
string(REGEX REPLACE "(..)" "0x\\1," prelude_bytes "${prelude_bytes}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cuda_prelude.c
     CONTENT "const char cuda_prelude[] = {${prelude_bytes}0};\n")
target_sources(taut_compiler_objects PRIVATE ${PROJECT_BINARY_DIR}/cuda_prelude.c)
