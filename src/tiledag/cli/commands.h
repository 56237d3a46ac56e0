#pragma once

// The program's commands. Each prints to stdout, and throws Error for input that it refuses.

#include <cstdint>
#include <string>
#include <vector>

namespace tiledag::detail {

/// The words of a command line. A command reads only its own.
struct Request {
  std::string stage;
  std::string first_op;  ///< of diff, whose second is `op`
  std::string op;
  std::vector<std::string> operands;
  std::vector<std::string> outputs;
  std::vector<std::string> settings;
  std::string device = "cpu";
  std::string target;
  std::string html;
  std::string name;
  bool json = false;
  uint64_t seed = 0;
  int64_t samples = 0;
};

void list_command();
void run_command(const Request& request);
void explain_command(const Request& request);
void emit_command(const Request& request);
void export_command(const Request& request);
void bench_command(const Request& request);
/// Each says whether it found something.
bool check_command(const Request& request);
bool diff_command(const Request& request);
/// Whether kernels run rightly on the CPU and on each GPU that is usable.
bool doctor_command();
void cache_clear_command();

}  // namespace tiledag::detail
