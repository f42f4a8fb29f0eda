# The hyperopt example saves its programs as IR text, and `taut compile` makes fashion.o of them.
set(programs train.taut train_last.taut evaluate.taut)
list(TRANSFORM programs PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
add_custom_command(OUTPUT ${programs} COMMAND hyperopt --save-ir . DEPENDS hyperopt)
taut_add_object(fashion PROGRAMS ${programs})

add_executable(hyperopt_aot main.c)
target_link_libraries(hyperopt_aot PRIVATE fashion example_common Taut::rt_static)
