# For find_package(sample). The targets are sample::sample, which is shared, and sample::static.
get_filename_component(_sample_libs "${CMAKE_CURRENT_LIST_DIR}/../.." ABSOLUTE)
find_path(sample_INCLUDE_DIR sample.h PATHS "${_sample_libs}/../include" "@INCLUDEDIR@"
          NO_DEFAULT_PATH)

if(NOT TARGET sample::sample)
  add_library(sample::sample SHARED IMPORTED)
  set_target_properties(sample::sample PROPERTIES
    IMPORTED_LOCATION "${_sample_libs}/@SONAME@"
    INTERFACE_INCLUDE_DIRECTORIES "${sample_INCLUDE_DIR}")
  add_library(sample::static STATIC IMPORTED)
  set_target_properties(sample::static PROPERTIES
    IMPORTED_LOCATION "${_sample_libs}/libsample.a"
    INTERFACE_INCLUDE_DIRECTORIES "${sample_INCLUDE_DIR}"
    INTERFACE_LINK_LIBRARIES m)
endif()
