# A project of a user's, which scripts/check-package builds outside the checkout. It takes Taut
# from TAUT_URL if that is given, and otherwise from where it is installed.
cmake_minimum_required(VERSION 3.21)
project(Hosts LANGUAGES C CXX)

if(TAUT_URL)
  include(FetchContent)
  FetchContent_Declare(Taut GIT_REPOSITORY ${TAUT_URL} GIT_TAG ${TAUT_COMMIT})
  FetchContent_MakeAvailable(Taut)
else()
  find_package(Taut 0.1 REQUIRED)
endif()

taut_add_object(line PROGRAMS step.taut)
taut_add_object(shared_line PROGRAMS step.taut THREADS 2)

enable_testing()
function(add_host name source)
  add_executable(${name} ${source})
  target_compile_options(${name} PRIVATE -Wall -Wextra -pedantic -Werror)
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# Each source is both C11 and C++17.
set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
foreach(language c cpp)
  set(copies ${CMAKE_CURRENT_BINARY_DIR}/${language})
  configure_file(traced.c ${copies}/traced.${language} COPYONLY)
  configure_file(compiled.c ${copies}/compiled.${language} COPYONLY)
  add_host(traced_${language} ${copies}/traced.${language} Taut::taut)
  add_host(static_${language} ${copies}/traced.${language} Taut::taut_static)
  add_host(compiled_${language} ${copies}/compiled.${language} line shared_line)
endforeach()
