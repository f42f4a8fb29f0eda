# find_package(Taut) gives Taut::taut, Taut::rt, their _static forms, Taut::command and the function
# taut_add_object.
include("${CMAKE_CURRENT_LIST_DIR}/TautTargets.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/TautAddObject.cmake")
