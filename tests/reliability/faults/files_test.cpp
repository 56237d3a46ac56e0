// A user's files are whole, whatever happens while they are written.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <set>
#include <thread>

#include <tiledag/tiledag.h>

#include "child.h"
#include "folders.h"
#include "support/devices.h"
#include "system_calls.h"

namespace tiledag::test {
namespace {

namespace fs = std::filesystem;
using testing::AnyOf;
using testing::HasSubstr;
using testing::IsSupersetOf;

Kernel negation() {
  return fuse([](const Value& x) { return -x; }, {.name = "negate"});
}

struct Writer {
  std::string name;
  FolderContents before;
  void (*write)(const std::string& folder);

  friend std::ostream& operator<<(std::ostream& out, const Writer& writer) {
    return out << writer.name;
  }
};

void write_three(const std::string& folder) {
  detail::write_files({folder + "/a", folder + "/b", folder + "/c"},
                      [](size_t i, detail::PendingFile& file) {
                        file.write(std::string(20'000, static_cast<char>('a' + i)));
                      });
}

void save_graph(const std::string& folder) {
  static const Graph graph = negation().graph({{DType::f32, {8}}});
  graph.save(folder + "/op.tdg");
}

void export_source(const std::string& folder) {
  export_kernel(negation(), {{DType::f32, {8}}}, folder, {.target = "sm_90"});
}

void export_to_new_folders(const std::string& folder) { export_source(folder + "/new/newer"); }

std::vector<Writer> writers() {
  return {{"three_files", {{"a", "old a"}, {"c", "old c"}}, write_three},
          {"save", {{"op.tdg", "old"}}, save_graph},
          {"export", {{"negate.h", "old h"}, {"negate.cu", "old cu"}}, export_source},
          {"export_to_new_folders", {}, export_to_new_folders}};
}

class WholeFiles : public testing::TestWithParam<Writer> {
 protected:
  void SetUp() override {
    restore();
    write();
    after_ = contents();
    restore();
  }

  void restore() const {
    for (const auto& item : fs::directory_iterator(folder_.path())) fs::remove_all(item);
    for (const auto& [name, bytes] : before()) folder_.write(name, bytes);
  }
  void write() const { GetParam().write(folder_.path()); }
  FolderContents contents() const { return contents_of(folder_.path()); }
  static const FolderContents& before() { return GetParam().before; }

  void expect_each_is_old_or_new() const {
    const FolderContents now = contents();
    for (const auto& [name, bytes] : after_) {
      if (before().contains(name)) {
        EXPECT_THAT(now.at(name), AnyOf(before().at(name), bytes));
      } else if (now.contains(name)) {
        EXPECT_EQ(now.at(name), bytes);
      }
    }
  }

  ScratchFolder folder_;
  FolderContents after_;
};

TEST_P(WholeFiles, AllAreWrittenOrNoneWhicheverCallFails) {
  for (const FileSystem files : {FileSystem::as_it_is, FileSystem::basic}) {
    std::set<std::string_view> failed;
    for (int nth = 1, calls = 1; nth <= calls; ++nth) {
      restore();
      calls = 0;
      std::string_view name;
      const std::string error = error_of([&] {
        const SystemCalls watch(
            [&](std::string_view call) { return ++calls == nth ? (name = call, ENOSPC) : 0; },
            files);
        write();
      });
      SCOPED_TRACE(name);
      failed.insert(name);
      if (calls == nth) ++calls;  // there may be more than a failure let it make
      if (error.empty()) {
        EXPECT_EQ(contents(), after_);
      } else if (name == "renameat" &&
                 (files == FileSystem::basic || !has_unnamed_files(folder_.path()))) {
        expect_each_is_old_or_new();
      } else {
        EXPECT_THAT(error, HasSubstr("No space left"));
        EXPECT_EQ(contents(), before());
      }
    }
    EXPECT_THAT(failed, IsSupersetOf<std::string_view>({"write", kRestOfWrite, "fsync"}));
  }
}

TEST_P(WholeFiles, EachIsOldOrNewWhereverTheWriterIsKilled) {
  for (const FileSystem files : {FileSystem::as_it_is, FileSystem::basic}) {
    int kills_in_mid_write = 0;
    bool& was_in_mid_write = shared_with_children<bool>();
    for (int nth = 1;; ++nth) {
      restore();
      const Child::End end = Child([&] {
                               const SystemCalls watch(
                                   [&, calls = 0](std::string_view call) mutable {
                                     was_in_mid_write = call == kRestOfWrite;
                                     return ++calls == nth ? raise(SIGKILL) : 0;
                                   },
                                   files);
                               write();
                             }).wait();
      if (end == Child::End::passed) break;
      ASSERT_EQ(end, Child::End::killed);
      expect_each_is_old_or_new();
      if (!was_in_mid_write) continue;
      ++kills_in_mid_write;
      if (files == FileSystem::as_it_is && has_unnamed_files(folder_.path()) && !before().empty()) {
        EXPECT_EQ(contents(), before()) << "half a file is left";
      }
    }
    EXPECT_GT(kills_in_mid_write, 0);
  }
}

TEST_P(WholeFiles, ALimitOnFileSizeIsAnErrorAndNoSignal) {
  in_child([&] {
    rlimit usual = {};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit small = {20, usual.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    const std::string error = error_of([&] { write(); });
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(error, HasSubstr("File too large"));
    EXPECT_EQ(contents(), before());
  });
}

TEST_P(WholeFiles, AFullDiskLeavesThemAsTheyWere) {
  in_child([&] {
    if (!mount_small_disk(folder_.path(), 256)) GTEST_SKIP() << "may not mount a disk";
    restore();
    const std::string ballast = folder_.write("ballast", std::string(256 << 10, 'b'));
    const FolderContents full = contents();
    EXPECT_THAT(error_of([&] { write(); }), HasSubstr("No space left"));
    EXPECT_EQ(contents(), full);
    fs::remove(ballast);
    write();
    EXPECT_EQ(contents(), after_);
  });
}

INSTANTIATE_TEST_SUITE_P(, WholeFiles, testing::ValuesIn(writers()),
                         testing::PrintToStringParamName());

TEST(Files, AnInterruptWaitsUntilAllHaveTheirNames) {
  const ScratchFolder folder;
  in_child([&] {
    static std::string last;
    last = folder.path("c");
    std::signal(SIGINT, [](int) { _exit(access(last.c_str(), F_OK) == 0 ? 0 : 1); });
    const SystemCalls watch([](std::string_view call) {
      return call == "linkat" || call == "renameat" ? raise(SIGINT) : 0;
    });
    write_three(folder.path());
    ADD_FAILURE() << "the interrupt never came";
  });
}

TEST(Files, ReplacingOneKeepsItsLinkPermissionsAndOwner) {
  const ScratchFolder folder;
  const std::string path = folder.write("file", "old");
  chmod(path.c_str(), 0750);
  const uid_t owner = chown(path.c_str(), 65534, 65534) == 0 ? 65534 : geteuid();
  fs::create_symlink("file", folder.path("link"));
  fs::create_symlink("missing", folder.path("dangling"));
  detail::write_file(folder.path("link"), "new");
  detail::write_file(folder.path("dangling"), "made");

  EXPECT_TRUE(fs::is_symlink(folder.path("link")) && fs::is_symlink(folder.path("dangling")));
  EXPECT_EQ(contents_of(folder.path()),
            (FolderContents{
                {"dangling", "made"}, {"file", "new"}, {"link", "new"}, {"missing", "made"}}));
  struct stat status = {};
  ASSERT_EQ(stat(path.c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0750);
  EXPECT_EQ(status.st_uid, owner);
}

TEST(Files, ANewOneFollowsTheUmask) {
  const ScratchFolder folder;
  const mode_t previous = umask(027);
  detail::write_file(folder.path("file"), "new");
  umask(previous);
  EXPECT_EQ(fs::status(folder.path("file")).permissions(), fs::perms(0640));
}

TEST(Files, AnOpenDescriptorIsWrittenWhereItStands) {
  const ScratchFolder folder;
  const detail::FileDescriptor log(open(folder.write("log", "old ").c_str(), O_WRONLY | O_APPEND));
  detail::write_file("/dev/fd/" + std::to_string(log.get()), "new");
  detail::write_bytes(log, " newer");
  EXPECT_EQ(contents_of(folder.path()), (FolderContents{{"log", "old new newer"}}));
}

TEST(Files, PipesAreWrittenInTurnAndNotReplaced) {
  const ScratchFolder folder;
  for (const char* name : {"a", "c"}) ASSERT_EQ(mkfifo(folder.path(name).c_str(), 0600), 0);
  const std::jthread reader([&] {
    EXPECT_EQ(detail::read_file(folder.path("a"), 20'000), std::string(20'000, 'a'));
    EXPECT_EQ(detail::read_file(folder.path("c"), 20'000), std::string(20'000, 'c'));
  });
  write_three(folder.path());
  EXPECT_TRUE(fs::is_fifo(folder.path("a")));
}

TEST(Files, APipeThatNobodyReadsIsAnErrorAndNoSignal) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo(folder.path("b").c_str(), 0600), 0);
  const FolderContents before = contents_of(folder.path());
  detail::FileDescriptor reader(open(folder.path("b").c_str(), O_RDONLY | O_NONBLOCK));
  const std::string error = error_of([&] {
    detail::write_files({folder.path("a"), folder.path("b")},
                        [&](size_t i, detail::PendingFile& file) {
                          if (i == 1) reader = detail::FileDescriptor();
                          file.write("bytes");
                        });
  });
  EXPECT_THAT(error, HasSubstr("Broken pipe"));
  EXPECT_EQ(contents_of(folder.path()), before);
}

TEST(Files, AFailureNamesThePathAndTheCause) {
  const ScratchFolder folder;
  const std::string missing = folder.path("no/file");
  EXPECT_EQ(error_of([&] { detail::read_file(missing, 9); }),
            "cannot read " + missing + ": No such file or directory");
  EXPECT_EQ(error_of([&] { detail::write_file(missing, ""); }),
            "cannot write " + missing + ": No such file or directory");
  EXPECT_EQ(error_of([&] { detail::read_file(folder.path(), 9); }),
            "cannot read " + folder.path() + ": Is a directory");
  EXPECT_EQ(error_of([&] { detail::write_file(folder.path(), ""); }),
            "cannot write " + folder.path() + ": Is a directory");
}

}  // namespace
}  // namespace tiledag::test
