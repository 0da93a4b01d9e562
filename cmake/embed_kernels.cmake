# Puts FILES, which an engine compiles at run time, into NAMESPACE of the C++ file OUTPUT.
set(cases "")
foreach(path IN LISTS FILES)
  file(READ "${path}" text)
  get_filename_component(name "${path}" NAME)
  string(APPEND cases
         "  if (file == \"${name}\") return R\"opencl(#line 1 \"${name}\"\n${text})opencl\";\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <string_view>
namespace torch_accel::${NAMESPACE} {
std::string_view kernel_source(std::string_view file) {
${cases}  return {};
}
}
")
