# Gathers the C blocks of a page into NAME.inc, whose errors and origins name the page's own lines.
function(extract_code name)
  set(page ${PROJECT_SOURCE_DIR}/docs/${name}.md)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
  file(READ ${page} rest)
  # Everything outside the blocks becomes empty lines.
  set(code "#line 1 \"${name}.md\"\n")
  while(rest MATCHES "\n```c(\n[^`]*)```(.*)")
    set(block "${CMAKE_MATCH_1}")
    set(after "${CMAKE_MATCH_2}")
    string(FIND "${rest}" "\n```c\n" start)
    string(SUBSTRING "${rest}" 0 ${start} prose)
    string(REGEX REPLACE "[^\n]" "" blank "${prose}\n")
    string(APPEND code "${blank}${block}")
    set(rest "${after}")
  endwhile()
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/pages/${name}.inc CONTENT "${code}\n")
endfunction()

foreach(name api from-pytorch tutorial)
  extract_code(${name})
endforeach()
target_include_directories(docs_pages_test PRIVATE ${PROJECT_BINARY_DIR})

# The C++ compiler of the C compiler's family, so that the two agree on sanitizers.
cmake_path(GET CMAKE_C_COMPILER FILENAME cxx_compiler)
if(cxx_compiler MATCHES clang)
  string(REPLACE clang clang++ cxx_compiler ${cxx_compiler})
else()
  set(cxx_compiler g++)
endif()
target_compile_definitions(docs_pages_test PRIVATE C_COMPILER="${CMAKE_C_COMPILER}"
                           CXX_COMPILER="${cxx_compiler}" C_FLAGS="${CMAKE_C_FLAGS}")
add_dependencies(docs_pages_test taut_shared)
