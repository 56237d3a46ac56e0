#include <tiledag/python/torch_threads.h>

#include <dlfcn.h>

#include <tiledag/runtime/cpu/thread_pool.h>

namespace tiledag::python {
namespace {

/// A process may hold several OpenMP runtimes, so this looks among PyTorch's own dependencies.
detail::OpenMpTeam find_torch_team() {
  detail::OpenMpTeam team;
  void* const library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return team;
  team.parallel = reinterpret_cast<decltype(team.parallel)>(dlsym(library, "GOMP_parallel"));
  team.thread_number =
      reinterpret_cast<decltype(team.thread_number)>(dlsym(library, "omp_get_thread_num"));
  return team;
}

}  // namespace

int borrow_torch_threads(int count) {
  static const detail::OpenMpTeam found = find_torch_team();
  detail::OpenMpTeam team = found;
  if (team.parallel != nullptr && team.thread_number != nullptr) team.size = count;
  return detail::borrow_threads(team).size;
}

}  // namespace tiledag::python
