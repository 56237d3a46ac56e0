// A program that knows nothing of tiledag unloads the only plugin that uses it, again and again.
// The threads that called it are still alive then, and so are tiledag's own.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <latch>
#include <thread>
#include <vector>

namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", what);
  std::_Exit(1);
}

void use_and_unload(const char* path) {
  constexpr int kThreads = 4;
  void* const plugin = dlopen(path, RTLD_NOW);
  require(plugin != nullptr, "load the plugin");
  const auto adds_rightly = reinterpret_cast<bool (*)(int)>(dlsym(plugin, "adds_rightly"));

  std::latch called(kThreads);
  std::latch unloaded(1);
  std::vector<std::jthread> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads[i] = std::jthread([&, i] {
      require(adds_rightly(i), "add");
      called.count_down();
      unloaded.wait();  // and then its end frees what tiledag keeps for each thread
    });
  }
  called.wait();
  dlclose(plugin);
  require(dlopen(path, RTLD_NOW | RTLD_NOLOAD) == nullptr, "unload the plugin");
  unloaded.count_down();
}

}  // namespace

int main(int argc, char** argv) {
  require(argc == 2, "give the plugin's path");
  for (int round = 0; round < 5; ++round) use_and_unload(argv[1]);
}
