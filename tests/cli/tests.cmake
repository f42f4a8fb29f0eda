# These tests run the command.
get_directory_property(programs BUILDSYSTEM_TARGETS)
list(FILTER programs INCLUDE REGEX "^cli_")
foreach(program IN LISTS programs)
  add_dependencies(${program} taut_cli)
endforeach()
