#include <tiledag/dag/file_io.h>

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "run.h"
#include "scratch_folder.h"

namespace tiledag::test {
namespace {

namespace fs = std::filesystem;

TEST(FileIo, AFileThatIsNotCommittedLeavesTheOldOne) {
  const ScratchFolder folder;
  const std::string path = folder.write("file", "old");
  {
    detail::PendingFile file(path);
    file.write("new");
    file.close();
  }
  EXPECT_EQ(detail::read_file(path, 3), "old");
  EXPECT_EQ(folder.count(), 1);
}

TEST(FileIo, ReplacingAFileKeepsItsLinkAndPermissions) {
  const ScratchFolder folder;
  const std::string path = folder.write("file", "old");
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(path, owner_only);
  fs::create_symlink("file", folder.path("link"));
  detail::write_file(folder.path("link"), "new");
  EXPECT_EQ(detail::read_file(path, 3), "new");
  EXPECT_TRUE(fs::is_symlink(folder.path("link")));
  EXPECT_EQ(fs::status(path).permissions(), owner_only);
  EXPECT_EQ(folder.count(), 2);
}

TEST(FileIo, APipeIsWrittenAndNotReplaced) {
  const ScratchFolder folder;
  const std::string path = folder.path("pipe");
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const int reader = open(path.c_str(), O_RDONLY | O_NONBLOCK);
  detail::write_file(path, "abc");
  char bytes[8] = {};
  EXPECT_EQ(read(reader, bytes, sizeof bytes), 3);
  close(reader);
  EXPECT_TRUE(fs::is_fifo(path));
}

TEST(FileIo, AFailureNamesThePathAndTheCause) {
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
