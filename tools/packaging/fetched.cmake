# The tarball's CMakeLists.txt, which FetchContent and add_subdirectory read. It builds nothing.
if(NOT TARGET relight::relight)
  include("${CMAKE_CURRENT_LIST_DIR}/lib/cmake/relight/relight-config.cmake")
  # Or only this folder would see them.
  set_target_properties(relight::relight relight::command PROPERTIES IMPORTED_GLOBAL TRUE)
endif()
