# Defines relight::relight, relight::command and relight_install(), wherever this tree lies.
if(TARGET relight::relight)
  return()
endif()

get_filename_component(_relight_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
add_library(relight::relight SHARED IMPORTED)
set_target_properties(relight::relight PROPERTIES
  IMPORTED_LOCATION "${_relight_root}/lib/librelight.so"
  IMPORTED_SONAME librelight.so
  INTERFACE_INCLUDE_DIRECTORIES "${_relight_root}/include")

add_executable(relight::command IMPORTED)
set_target_properties(relight::command PROPERTIES IMPORTED_LOCATION "${_relight_root}/bin/relight")

# A feature of a language that the project has not enabled can be an error.
if(CMAKE_CXX_COMPILER_LOADED)
  target_compile_features(relight::relight INTERFACE cxx_std_17)
endif()
if(CMAKE_CUDA_COMPILER_LOADED)
  target_compile_features(relight::relight INTERFACE cuda_std_17)
endif()
unset(_relight_root)

# relight_install(TRAINER...): installs these executables into bin/, and Relight beside them.
# The folders are fixed, because the library and the command find each other by them.
function(relight_install trainer)
  set_property(TARGET ${ARGV} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
  install(TARGETS ${ARGV} RUNTIME DESTINATION bin)

  get_target_property(command relight::command IMPORTED_LOCATION)
  get_filename_component(root "${command}/../.." ABSOLUTE)
  install(PROGRAMS "${command}" DESTINATION bin)
  install(PROGRAMS "${root}/lib/librelight.so" "${root}/lib/librelight_trace.so" DESTINATION lib)
  install(DIRECTORY "${root}/lib/python" DESTINATION lib)
  install(DIRECTORY "${root}/share/doc/relight" DESTINATION share/doc)
endfunction()
