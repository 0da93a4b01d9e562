# Puts FILES, which the texture engine compiles at run time, into the C++ file OUTPUT.
set(cases "")
foreach(path IN LISTS FILES)
  file(READ "${path}" text)
  get_filename_component(name "${path}" NAME)
  string(APPEND cases
         "  if (file == \"${name}\") return R\"opencl(#line 1 \"${name}\"\n${text})opencl\";\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <string_view>
namespace torch_accel::texture {
std::string_view kernel_source(std::string_view file) {
${cases}  return {};
}
}
")
