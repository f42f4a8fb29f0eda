# Builds the simulated GPU into cudasim/, which nothing installs, and runs the device tests on it.
find_path(TAUT_CUDA_INCLUDE nvrtc.h PATHS /usr/local/cuda/include ENV CUDA_PATH PATH_SUFFIXES include)
find_program(TAUT_CUDASIM_CXX g++)
find_library(TAUT_CUDASIM_BLAS NAMES openblas blas)

if(NOT (TAUT_CUDA_INCLUDE AND TAUT_CUDASIM_CXX AND TAUT_CUDASIM_BLAS))
  return()
endif()

set(folder ${CMAKE_CURRENT_LIST_DIR})
set(output ${PROJECT_BINARY_DIR}/cudasim)
add_library(cudasim_driver SHARED ${folder}/access.c ${folder}/calls.c ${folder}/fiber.c
            ${folder}/grid.c ${folder}/host_build.c ${folder}/memory.c ${folder}/module.c
            ${folder}/stream.c)
add_library(cudasim_blas SHARED ${folder}/blas.c)
set_target_properties(cudasim_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(cudasim_blas PROPERTIES OUTPUT_NAME cublas SOVERSION 13)
target_compile_definitions(cudasim_driver PRIVATE CUDASIM_BINARY_DIR="${output}"
                           CUDASIM_CXX="${TAUT_CUDASIM_CXX}" CUDASIM_SHIM="${folder}/device.cuh")
target_link_libraries(cudasim_driver PRIVATE pthread ${CMAKE_DL_LIBS})
target_link_libraries(cudasim_blas PUBLIC cudasim_driver PRIVATE ${TAUT_CUDASIM_BLAS})
foreach(library cudasim_driver cudasim_blas)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${output}
                        C_VISIBILITY_PRESET default)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${library} SYSTEM PUBLIC ${TAUT_CUDA_INCLUDE})
  # Sanitizers cannot follow its fibers, and it stands for a driver, which they would not see into.
  target_compile_options(${library} PRIVATE -O2 -fno-sanitize=all -fno-semantic-interposition)
  target_link_options(${library} PRIVATE -fno-sanitize=all -Wl,-Bsymbolic-functions)
endforeach()
add_custom_target(cudasim DEPENDS cudasim_driver cudasim_blas)
