cmake_minimum_required(VERSION 3.21)
project(Taut VERSION 0.1.0 LANGUAGES C DESCRIPTION "A graph compiler for training programs")

option(TAUT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TAUT_WERROR "Treat compiler warnings as errors" OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla
                    -ffp-contract=off $<$<BOOL:${TAUT_WERROR}>:-Werror>)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_program(TAUT_LLVM_CONFIG NAMES llvm-config-19 llvm-config REQUIRED)
execute_process(COMMAND ${TAUT_LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_include
                OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${TAUT_LLVM_CONFIG} --link-shared --libfiles OUTPUT_VARIABLE llvm_library
                OUTPUT_STRIP_TRAILING_WHITESPACE)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS base/*.c runtime/*.c ir/*.c passes/*.c codegen/*.c
     frontend/*.c)
add_library(taut_internal STATIC ${sources})
target_include_directories(taut_internal PUBLIC ${PROJECT_SOURCE_DIR} include)
target_include_directories(taut_internal SYSTEM PUBLIC ${llvm_include})
target_link_libraries(taut_internal PUBLIC ${llvm_library} PkgConfig::JANSSON Threads::Threads m
                      ${CMAKE_DL_LIBS})

if(TAUT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
