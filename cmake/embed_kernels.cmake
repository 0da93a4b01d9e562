# Joins FILES into the string that the texture engine compiles at run time, in the C++ file OUTPUT.
set(source "")
foreach(path IN LISTS FILES)
  file(READ "${path}" text)
  get_filename_component(name "${path}" NAME)
  string(APPEND source "#line 1 \"${name}\"\n${text}")
endforeach()
file(WRITE "${OUTPUT}" "namespace torch_accel::texture {
extern const char* const kKernelSource = R\"opencl(${source})opencl\";
}
")
