# Each NAME.c here is one example, built as examples/NAME on the public interface alone.
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)

file(GLOB common CONFIGURE_DEPENDS common/*.c)
add_library(example_common STATIC ${common})
target_include_directories(example_common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(example_common PUBLIC Taut::headers m PRIVATE PNG::PNG ZLIB::ZLIB)

file(GLOB examples CONFIGURE_DEPENDS *.c)
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE example_common Taut::taut)
endforeach()

if(TAUT_WITH_LLVM AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(aot)
endif()
