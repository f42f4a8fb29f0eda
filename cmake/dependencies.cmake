# Finds what the libraries are built on. CUDA is not here: it is loaded at run time.
# Sets runtime_libraries and compiler_libraries, and the include folders that go with them.
set(runtime_libraries pthread m ${CMAKE_DL_LIBS})
set(compiler_libraries "")
set(dependency_includes "")

if(TAUT_WITH_JANSSON OR TAUT_BUILD_TESTS)
  find_package(PkgConfig REQUIRED)
endif()

if(TAUT_WITH_JANSSON)
  pkg_check_modules(JANSSON IMPORTED_TARGET jansson)
  if(NOT JANSSON_FOUND)
    message(FATAL_ERROR "Jansson was not found. Install it (libjansson-dev on Debian), or give "
                        "-DTAUT_WITH_JANSSON=OFF to build without safetensors files.")
  endif()
  list(PREPEND runtime_libraries ${JANSSON_LINK_LIBRARIES})
  list(APPEND dependency_includes ${JANSSON_INCLUDE_DIRS})
endif()

function(ask_llvm variable)
  execute_process(COMMAND ${TAUT_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()

if(TAUT_WITH_LLVM)
  find_program(TAUT_LLVM_CONFIG NAMES llvm-config-19 llvm-config)
  set(llvm_version 0)
  if(TAUT_LLVM_CONFIG)
    ask_llvm(llvm_version --version)
  endif()
  if(llvm_version VERSION_LESS 19)
    unset(TAUT_LLVM_CONFIG CACHE)
    message(FATAL_ERROR "LLVM 19 was not found. Install it (llvm-19-dev on Debian), set "
                        "TAUT_LLVM_CONFIG, or give -DTAUT_WITH_LLVM=OFF to build for CUDA alone.")
  endif()
  ask_llvm(llvm_include --includedir)
  ask_llvm(compiler_libraries --link-shared --libfiles)
  list(APPEND dependency_includes ${llvm_include})
endif()
