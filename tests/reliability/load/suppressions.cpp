// LLVM is not built with ThreadSanitizer, which therefore misses the release and the acquire by
// which llvm/Support/ManagedStatic.h hands a new object to other threads.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __tsan_default_suppressions() { return "race:llvm::object_creator\n"; }
