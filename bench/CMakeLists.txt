if(TAUT_WITH_JANSSON)
  add_executable(runner workloads/runner.c workloads/steps.c)
  target_link_libraries(runner PRIVATE Taut::taut m)
endif()

add_executable(pack pack.c)
target_link_libraries(pack PRIVATE taut_internal)
