// The report, the picture of a graph, and export.

#include <nanobind/stl/string.h>

#include <tiledag/base/file_io.h>
#include <tiledag/export/export.h>
#include <tiledag/python/gil.h>
#include <tiledag/python/program.h>
#include <tiledag/report/report.h>

namespace tiledag::python {
namespace {

std::string path_of_bytes(const nb::bytes& path) { return {path.c_str(), path.size()}; }

std::string report_program(const Program& program, nb::handle arrays, const std::string& target) {
  const SpecList inputs = specs_of_arrays(arrays);
  const Unlocked unlocked;
  return html_report(program.kernel, inputs, target, program.options);
}

nb::list export_program(const Program& program, const Graph& graph, nb::handle arrays,
                        const nb::bytes& folder, const std::string& name,
                        const std::string& target) {
  nb::list paths;
  for (const std::string& path :
       export_kernel(Kernel(graph), specs_of_arrays(arrays), path_of_bytes(folder),
                     {name, target, program.options}))
    paths.append(nb::bytes(path.data(), path.size()));
  return paths;
}

}  // namespace

void bind_tools(nb::module_& module) {
  module.def("report", report_program);
  module.def("export", export_program);
  module.def("to_svg", to_svg);
  module.def("write_file", [](const nb::bytes& path, const std::string& text) {
    detail::write_file(path_of_bytes(path), text);
  });
}

}  // namespace tiledag::python
