#include <tiledag/runtime/cache/disk_cache.h>

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>

#include <gmock/gmock.h>

#include <tiledag/runtime/process/process.h>

namespace tiledag::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

constexpr uid_t kNobody = 65534;

std::string contents(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void overwrite(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

pid_t start_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  return child;
}

bool succeeded(pid_t child) {
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

class DiskCacheTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "tiledag-cache-test-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    root_ = name;
    folder_ = root_ / "a" / "cache";
    set_variable("TILEDAG_CACHE_DIR", folder_);
    set_variable("TILEDAG_CACHE", "");
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) setenv(name.c_str(), value.c_str(), 1);
    chmod(folder_.c_str(), 0700);
    fs::remove_all(root_);
  }

  void set_variable(const char* name, const std::string& value) {
    saved_.try_emplace(name, environment_value(name));
    setenv(name, value.c_str(), 1);
  }

  std::string get(const std::string& key, const std::string& code = "code") {
    return cached_bytes(key, [&] {
      ++compiles_;
      return code;
    });
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (const auto& item : fs::directory_iterator(folder_))
      names.push_back(item.path().filename());
    return names;
  }

  fs::path only_entry() const {
    std::vector<std::string> entries = names();
    std::erase_if(entries, [](const std::string& name) { return !name.ends_with(".kernel"); });
    EXPECT_EQ(entries.size(), 1);
    return folder_ / entries.at(0);
  }

  fs::path root_;
  fs::path folder_;
  int compiles_ = 0;

 private:
  std::map<std::string, std::string> saved_;
};

TEST_F(DiskCacheTest, EachKeyIsCompiledOnce) {
  EXPECT_EQ(get("f16", "with\0zero"s), "with\0zero"s);
  EXPECT_EQ(get("bf16", ""), "");
  EXPECT_EQ(get("f16", "unused"), "with\0zero"s);
  EXPECT_EQ(get("bf16", "unused"), "");
  EXPECT_EQ(compiles_, 2);
}

TEST_F(DiskCacheTest, TheKeyCoversTheBuildOfTiledag) {
  get("key");
  ASSERT_GE(build_identity().size(), 8);
  EXPECT_THAT(contents(only_entry()), HasSubstr(build_identity() + "key"));
  // The id is the library's own, which its file holds, and not that of this program.
  const auto file = library_path_of(reinterpret_cast<const void*>(&cached_bytes));
  EXPECT_NE(contents(file).find(build_identity()), std::string::npos);
}

TEST_F(DiskCacheTest, AFailedCompileStoresNothing) {
  EXPECT_THROW(cached_bytes("key", []() -> std::string { throw std::runtime_error("no"); }),
               std::runtime_error);
  EXPECT_EQ(get("key"), "code");
}

TEST_F(DiskCacheTest, AnyDamageCostsOneRecompile) {
  get("key");
  const fs::path entry = only_entry();
  const std::string whole = contents(entry);
  std::vector<std::string> damaged = {whole + "x", std::string(whole.size(), '\0')};
  for (size_t at = 0; at < whole.size(); ++at) {
    damaged.push_back(whole.substr(0, at));
    damaged.push_back(whole);
    damaged.back()[at] ^= 0x10;
  }
  for (const std::string& bytes : damaged) {
    overwrite(entry, bytes);
    compiles_ = 0;
    EXPECT_EQ(get("key"), "code");
    EXPECT_EQ(get("key"), "code");
    EXPECT_EQ(compiles_, 1);
  }
}

TEST_F(DiskCacheTest, AnotherKeysEntryUnderTheSameNameIsNotUsed) {
  get("key 1", "first");
  const std::string first = contents(only_entry());
  DiskCache(folder_).clear();
  get("key 2", "second");
  overwrite(only_entry(), first);
  EXPECT_EQ(get("key 2", "second"), "second");
}

TEST_F(DiskCacheTest, APipeALinkOrAFolderInPlaceOfAnEntryCostsARecompile) {
  get("key");
  const fs::path entry = only_entry();
  fs::rename(entry, root_ / "moved");
  fs::create_symlink(root_ / "moved", entry);
  EXPECT_EQ(get("key", "after link"), "after link");
  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), 0600), 0);
  EXPECT_EQ(get("key", "after pipe"), "after pipe");
  fs::remove(entry);
  fs::create_directory(entry);
  EXPECT_EQ(get("key", "after folder"), "after folder");
}

TEST_F(DiskCacheTest, FoldersAndEntriesArePrivateWhateverTheUmask) {
  const mode_t previous = umask(0);
  get("key");
  umask(previous);
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(only_entry()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DiskCacheTest, AFolderThatOthersCanWriteIsNeitherReadNorWritten) {
  get("key", "planted");
  for (const mode_t mode : {0770, 0707, 01777}) {
    chmod(folder_.c_str(), mode);
    EXPECT_EQ(get("key"), "code");
    EXPECT_EQ(get("other key"), "code");
    EXPECT_THAT(contents(only_entry()), HasSubstr("planted"));
    EXPECT_THAT(DiskCache(folder_).problem(), HasSubstr("chmod go-w"));
  }
}

TEST_F(DiskCacheTest, AnotherUsersFolderOrEntryIsNotRead) {
  get("key", "planted");
  if (chown(only_entry().c_str(), kNobody, kNobody) != 0) GTEST_SKIP() << "only root can chown";
  EXPECT_EQ(get("key", "ours"), "ours");
  ASSERT_EQ(chown(folder_.c_str(), kNobody, kNobody), 0);
  EXPECT_EQ(get("key"), "code");
}

TEST_F(DiskCacheTest, AReadOnlyFolderStillServesItsEntries) {
  EXPECT_TRUE(succeeded(start_child([&] {
    // Root can write anywhere.
    if (geteuid() == 0 && (chown(root_.c_str(), kNobody, kNobody) != 0 || setuid(kNobody) != 0)) {
      return false;
    }
    get("old", "kept");
    chmod(folder_.c_str(), 0500);
    return get("old") == "kept" && get("new") == "code" && get("new") == "code" && compiles_ == 3 &&
           DiskCache(folder_).problem().find("read-only") != std::string::npos;
  })));
}

TEST_F(DiskCacheTest, NoRoomForAFileCostsARecompileAndLeavesNothing) {
  EXPECT_TRUE(succeeded(start_child([&] {
    const rlimit limit = {100, 100};
    const std::string code(1000, 'c');
    return setrlimit(RLIMIT_FSIZE, &limit) == 0 && get("key", code) == code &&
           get("key", code) == code && compiles_ == 2;
  })));
  EXPECT_THAT(names(), IsEmpty());
}

TEST_F(DiskCacheTest, AFileInPlaceOfTheFolderCostsARecompile) {
  overwrite(root_ / "a", "a file");
  EXPECT_EQ(get("key"), "code");
  EXPECT_THAT(DiskCache(folder_).problem(), HasSubstr("TILEDAG_CACHE_DIR"));
}

TEST_F(DiskCacheTest, ItCanBeTurnedOff) {
  set_variable("TILEDAG_CACHE", "0");
  get("key");
  get("key");
  EXPECT_EQ(compiles_, 2);
  EXPECT_TRUE(fs::is_empty(root_));
}

TEST_F(DiskCacheTest, TheDefaultFolderFollowsTheXdgRules) {
  set_variable("TILEDAG_CACHE_DIR", "");
  set_variable("HOME", "/home/user");
  set_variable("XDG_CACHE_HOME", "/caches");
  EXPECT_EQ(DiskCache::from_environment().path(), "/caches/tiledag");
  set_variable("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(DiskCache::from_environment().path(), "/home/user/.cache/tiledag");
  set_variable("HOME", "");
  EXPECT_THAT(DiskCache::from_environment().problem(), HasSubstr("no home folder"));
  EXPECT_EQ(get("key"), "code");
}

TEST_F(DiskCacheTest, LookingAtItCreatesNothing) {
  const DiskCache cache(folder_);
  EXPECT_EQ(cache.problem(), "");
  EXPECT_EQ(cache.usage().entries, 0);
  EXPECT_EQ(cache.clear().entries, 0);
  EXPECT_TRUE(fs::is_empty(root_));
}

TEST_F(DiskCacheTest, ItNeverPassesItsLimit) {
  const DiskCache cache(folder_, 1 << 20);
  for (int i = 0; i < 200; ++i) {
    cache.store(std::to_string(i), std::string(i * 7919 % 60'000, 'c'));
    ASSERT_LE(cache.usage().bytes, 1 << 20);
  }
  EXPECT_GT(cache.usage().bytes, 3 << 18);
  cache.store("huge", std::string(2 << 20, 'c'));
  EXPECT_EQ(cache.load("huge"), std::nullopt);
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedGoFirst) {
  const DiskCache cache(folder_, 16 * 4096);
  for (int i = 0; i < 10; ++i) cache.store("old " + std::to_string(i), "code");
  for (const std::string& name : names()) {
    fs::last_write_time(folder_ / name, fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  cache.load("old 3");
  for (int i = 0; i < 13; ++i) cache.store("new " + std::to_string(i), "code");
  EXPECT_LE(cache.usage().entries, 16);
  EXPECT_EQ(cache.load("old 3"), "code");
  for (int i = 0; i < 13; ++i) EXPECT_EQ(cache.load("new " + std::to_string(i)), "code");
}

TEST_F(DiskCacheTest, ClearDeletesOnlyItsOwnFiles) {
  get("key 1");
  get("key 2");
  overwrite(folder_ / ".tiledag-123-4.partial", "left by a crash");
  overwrite(folder_ / "thesis.kernel", "mine");
  overwrite(folder_ / "tiledag-notes.kernel", "mine");
  const CacheUsage freed = DiskCache(folder_).clear();
  EXPECT_EQ(freed.entries, 3);
  EXPECT_EQ(freed.bytes, 3 * 4096);
  EXPECT_THAT(names(), UnorderedElementsAre("thesis.kernel", "tiledag-notes.kernel"));
}

}  // namespace
}  // namespace tiledag::detail
