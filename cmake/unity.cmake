# Compiles each folder of `target` as one unity file. Most of a file's time goes to the headers and
# templates that it shares with its neighbours.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "/")  # The others are generated.
  foreach(source IN LISTS sources)
    # Highway includes a file of kernels again for each instruction set.
    file(STRINGS "${source}" highway_lines REGEX "HWY_")
    if(highway_lines STREQUAL "")
      file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${source}")
      get_filename_component(folder "${folder}" DIRECTORY)
      string(MAKE_C_IDENTIFIER "${folder}" group)
      set_property(SOURCE "${source}" PROPERTY UNITY_GROUP ${group})
    endif()
  endforeach()
endfunction()
