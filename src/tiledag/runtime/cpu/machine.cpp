#include <tiledag/runtime/cpu/machine.h>

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>
#include <vector>

#include <tiledag/base/fail.h>
#include <tiledag/dag/shapes/layout.h>
#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {
namespace {

/// Empty if the file cannot be read.
std::string system_text(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::vector<std::string> parts_of(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

int64_t leading_number(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

bool names_cpu(const std::string& controllers) {
  return std::ranges::count(parts_of(controllers, ','), "cpu") != 0;
}

/// This process's group, from lines such as "4:cpu,cpuacct:/job" and, in version 2, "0::/job".
std::string own_group(const std::string& root, bool is_version_2) {
  for (const std::string& line : parts_of(system_text(root + "/proc/self/cgroup"), '\n')) {
    const size_t begin = line.find(':') + 1;
    const size_t end = line.find(':', begin);
    const std::string controllers = line.substr(begin, end - begin);
    if (is_version_2 ? controllers.empty() : names_cpu(controllers)) return line.substr(end + 1);
  }
  return "/";
}

std::optional<int64_t> cores_in_quota(const std::string& folder, bool is_version_2) {
  std::istringstream limit(is_version_2 ? system_text(folder + "/cpu.max")
                                        : system_text(folder + "/cpu.cfs_quota_us") +
                                              system_text(folder + "/cpu.cfs_period_us"));
  int64_t quota = 0;
  int64_t period = 0;
  limit >> quota >> period;
  return quota > 0 && period > 0 ? std::optional(ceil_div(quota, period)) : std::nullopt;
}

}  // namespace

std::optional<int64_t> cgroup_cores(const std::string& root) {
  std::optional<int64_t> least;
  // Such as "31 25 0:27 /docker/f00 /sys/fs/cgroup/cpu rw - cgroup none rw,cpu": the group that is
  // mounted, where it is, and at the end the version and the controllers.
  for (const std::string& line : parts_of(system_text(root + "/proc/self/mountinfo"), '\n')) {
    const std::vector<std::string> fields = parts_of(line, ' ');
    if (fields.size() < 10) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool is_version_2 = type == "cgroup2";
    if (!is_version_2 && !(type == "cgroup" && names_cpu(fields.back()))) continue;
    const std::string mounted = fields[3] == "/" ? "" : fields[3];
    const std::string group = own_group(root, is_version_2);
    if (!(group + "/").starts_with(mounted + "/")) continue;
    // The limit of every group up to the top holds.
    const std::string top = root + fields[4];
    for (std::string path = group.substr(mounted.size());; path.resize(path.rfind('/'))) {
      if (const std::optional<int64_t> cores = cores_in_quota(top + path, is_version_2))
        least = std::min(*cores, least.value_or(*cores));
      if (path.empty()) break;
    }
  }
  return least;
}

void read_cache_sizes(CpuTarget& target) {
  for (int index = 0;; ++index) {
    const std::string folder = fmt::format("/sys/devices/system/cpu/cpu0/cache/index{}/", index);
    const int64_t bytes = leading_number(system_text(folder + "size")) << 10;
    if (bytes <= 0) return;
    if (system_text(folder + "type").starts_with("Instruction")) continue;
    const int64_t level = leading_number(system_text(folder + "level"));
    if (level == 1) target.l1_bytes = bytes;
    if (level == 2) target.l2_bytes = bytes;
    if (level > 1) target.last_level_bytes = bytes;
  }
}

void use_cores_of_process() {
  cpu_set_t allowed;
  if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
}

int configured_threads() {
  if (const std::string setting = environment_value("TILEDAG_NUM_THREADS"); !setting.empty()) {
    const std::string_view text = setting;
    int threads = 0;
    const char* end = std::from_chars(text.begin(), text.end(), threads).ptr;
    if (end == text.end() && threads >= 1 && threads <= kMostThreads) return threads;
    fail("TILEDAG_NUM_THREADS must be a whole number from 1 to {}, but is '{}'", kMostThreads,
         text);
  }
  cpu_set_t allowed;
  const bool has_mask = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0;
  const int64_t cores =
      has_mask ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
  return static_cast<int>(
      std::clamp<int64_t>(std::min(cores, cgroup_cores().value_or(cores)), 1, kMostThreads));
}

}  // namespace tiledag::detail
