# Defines relight::relight, wherever this tree lies.
if(TARGET relight::relight)
  return()
endif()

get_filename_component(_relight_root "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
add_library(relight::relight SHARED IMPORTED)
set_target_properties(relight::relight PROPERTIES
  IMPORTED_LOCATION "${_relight_root}/lib/librelight.so"
  IMPORTED_SONAME librelight.so
  INTERFACE_INCLUDE_DIRECTORIES "${_relight_root}/include")

# A feature of a language that the project has not enabled can be an error.
if(CMAKE_CXX_COMPILER_LOADED)
  target_compile_features(relight::relight INTERFACE cxx_std_17)
endif()
if(CMAKE_CUDA_COMPILER_LOADED)
  target_compile_features(relight::relight INTERFACE cuda_std_17)
endif()
unset(_relight_root)
