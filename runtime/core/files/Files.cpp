#include "runtime/core/files/Files.h"

#include "runtime/core/Errors.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <linux/limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <system_error>
#include <unistd.h>
#include <utility>

namespace gradfuse::files {
namespace {

class Descriptor {
public:
  Descriptor(const std::string &path, int flags, mode_t mode = 0)
      : number(::open(path.c_str(), flags | O_CLOEXEC, mode)) {}
  Descriptor(const Descriptor &) = delete;
  Descriptor &operator=(const Descriptor &) = delete;
  ~Descriptor() {
    if (number >= 0)
      ::close(number);
  }

  explicit operator bool() const { return number >= 0; }
  int get() const { return number; }
  /// A network file system may report a full disk only here.
  bool close() { return ::close(std::exchange(number, -1)) == 0; }

private:
  int number;
};

Error ioError(const std::string &path, std::string_view verb) {
  const std::string reason = std::generic_category().message(errno);
  return makeError(ErrorCode::Io, path, ": cannot ", verb, ": ", reason);
}

bool writeAll(int file, std::span<const std::string_view> parts) {
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t written = ::write(file, part.data(), part.size());
      if (written >= 0)
        part.remove_prefix(written);
      else if (errno != EINTR)
        return false;
    }
  }
  return true;
}

/// Under an access control list, a mode's group bits are a limit for the users
/// that it names. So the same mode under another list, or none, may open a file
/// to more people.
bool inheritAccessList(int file, const std::string &path) {
  constexpr const char *kName = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size =
      ::getxattr(path.c_str(), kName, list.data(), list.size());
  if (size >= 0)
    return ::fsetxattr(file, kName, list.data(), size, 0) == 0;
  ::fremovexattr(file, kName); // It may have got one from its folder.
  return true;
}

/// Gives a new file the owner, group and permissions of the one that it will
/// replace. If it cannot have that group, its own group gets no more than
/// others do.
bool inheritAccess(int file, const std::string &path, const struct stat &old) {
  mode_t mode = old.st_mode & ACCESSPERMS;
  if (::fchown(file, old.st_uid, old.st_gid) != 0 &&
      ::fchown(file, static_cast<uid_t>(-1), old.st_gid) != 0)
    mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  if (!inheritAccessList(file, path))
    mode &= ~S_IRWXG;
  // A file system without modes refuses, and has nothing to keep.
  return ::fchmod(file, mode) == 0 || errno == EPERM || errno == ENOTSUP;
}

/// So that publishing replaces what a link points to, and not the link.
std::string followLinks(const std::string &path) {
  std::error_code error;
  const auto resolved = std::filesystem::canonical(path, error);
  return error ? path : resolved.string();
}

} // namespace

Result<MappedFile> map(const std::string &path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0)
    return ioError(path, "read");
  if (!S_ISREG(status.st_mode))
    return makeError(ErrorCode::Io, path, ": expected a regular file, found a ",
                     S_ISDIR(status.st_mode) ? "folder" : "pipe or device");
  const size_t size = status.st_size;
  if (size == 0)
    return MappedFile{};
  void *data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (data == MAP_FAILED)
    return ioError(path, "map");
  return MappedFile{
      {static_cast<char *>(data), [size](char *base) { ::munmap(base, size); }},
      size};
}

Result<std::string> read(const std::string &path, size_t maxBytes) {
  const Descriptor file(path, O_RDONLY);
  if (!file)
    return ioError(path, "read");
  constexpr size_t kChunkBytes = size_t{1} << 16;
  std::string contents;
  for (size_t size = 0; size <= maxBytes;) {
    contents.resize(size + kChunkBytes);
    const ssize_t count = ::read(file.get(), &contents[size], kChunkBytes);
    if (count == 0) {
      contents.resize(size);
      return contents;
    }
    if (count > 0)
      size += count;
    else if (errno != EINTR)
      return ioError(path, "read");
  }
  return makeError(ErrorCode::InvalidFile, path, ": expected at most ",
                   maxBytes, " bytes, found more");
}

Result<void> writeWhole(const std::string &path,
                        std::span<const std::string_view> parts,
                        Durable durable) {
  // A rename would replace /dev/null or a pipe with a file.
  struct stat status{};
  const bool exists = ::stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    const Descriptor file(path, O_WRONLY);
    if (!file || !writeAll(file.get(), parts))
      return ioError(path, "write");
    return {};
  }

  static std::atomic<uint64_t> serial = 0;
  const std::string target = followLinks(path);
  for (;;) {
    const std::string partial =
        concatText(target, ".", ::getpid(), "-", serial++, kPartialSuffix);
    Descriptor file(partial, O_WRONLY | O_CREAT | O_EXCL, exists ? 0600 : 0666);
    if (!file && errno == EEXIST) // Hosts that share a folder also share ids.
      continue;
    if (!file)
      return ioError(path, "write");
    if ((!exists || inheritAccess(file.get(), target, status)) &&
        writeAll(file.get(), parts) &&
        (durable == Durable::No || ::fsync(file.get()) == 0) && file.close() &&
        std::rename(partial.c_str(), target.c_str()) == 0)
      return {};
    Error error = ioError(path, "write");
    ::unlink(partial.c_str());
    return error;
  }
}

Result<void> writeWhole(const std::string &path, std::string_view contents) {
  return writeWhole(path, std::span(&contents, 1));
}

} // namespace gradfuse::files
