# libFuzzer targets, built only on request and only by Clang; scripts/fuzz builds and runs one.
if(NOT (CMAKE_C_COMPILER_ID STREQUAL "Clang" AND TAUT_WITH_JANSSON))
  return()
endif()

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
set(fuzzed ${runtime_sources} ${compiler_sources})
list(FILTER fuzzed INCLUDE REGEX "^(base|runtime|ir|passes)/")
list(TRANSFORM fuzzed PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(taut_fuzzed STATIC EXCLUDE_FROM_ALL ${fuzzed})
set_target_properties(taut_fuzzed PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(taut_fuzzed PUBLIC taut_internal_headers ${runtime_libraries})
target_compile_options(taut_fuzzed PUBLIC ${sanitizers})
target_link_options(taut_fuzzed PUBLIC ${sanitizers})

foreach(name ir_text passes tensor_file)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/${name}.c)
  target_link_libraries(fuzz_${name} PRIVATE taut_fuzzed)
endforeach()
