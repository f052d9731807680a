#include "gradfuse/Safetensors.h"

#include "runtime/core/files/Files.h"
#include "runtime/core/files/Words.h"
#include "test/runtime/Support.h"

#include <csignal>
#include <cstring>
#include <fstream>
#include <sys/resource.h>
#include <sys/xattr.h>

namespace gradfuse::test {
namespace {

template <typename T>
std::vector<T> valuesOf(const Tensor &tensor) {
  std::vector<T> values(tensor.elementCount());
  std::memcpy(values.data(), tensor.data, tensor.byteSize());
  return values;
}

class SafetensorsFiles : public testing::Test {
protected:
  std::string write(const std::string &header, const std::string &data = "") {
    std::string bytes;
    files::appendWord(bytes, header.size());
    std::ofstream(path) << bytes << header << data;
    return path;
  }
  Result<Safetensors> open(const std::string &header, size_t dataBytes = 0) {
    return Safetensors::open({write(header, std::string(dataBytes, 'a'))});
  }

  ScratchFolder folder;
  std::string path = folder / "in.safetensors";
};

TEST_F(SafetensorsFiles, ReadWhatThePythonLibraryWrote) {
  const auto file =
      Safetensors::open({GRADFUSE_TEST_DATA "/python.safetensors"});
  ASSERT_OK(file);
  EXPECT_EQ(file->names(),
            (std::vector<std::string>{"bf16", "empty", "f64", "f8",
                                      "größe \"q\"", "mask", "scalar"}));
  EXPECT_EQ(file->get("bf16")->shape, (Dims{1, 2}));
  EXPECT_EQ(valuesOf<uint16_t>(*file->get("bf16")),
            (std::vector<uint16_t>{0x3f80, 0xc000}));
  EXPECT_EQ(valuesOf<int64_t>(*file->get("größe \"q\"")),
            std::vector{int64_t{1} << 40});
  EXPECT_EQ(valuesOf<uint8_t>(*file->get("mask")),
            (std::vector<uint8_t>{1, 0, 1}));
  EXPECT_EQ(valuesOf<float>(*file->get("scalar")), std::vector{2.5F});
  EXPECT_EQ(file->get("empty")->shape, (Dims{0, 3}));
  EXPECT_ERROR(file->get("f64"), InvalidFile, "python.safetensors", "'f64'",
               "found F64");
}

TEST_F(SafetensorsFiles, TakeAnyOrderUnknownFieldsAndOddAlignment) {
  const auto file = Safetensors::open({write(
      R"({"b": {"data_offsets": [1, 5], "note": [{"shape": -1}], "shape": [], "dtype": "I32"},
          "__metadata__": null, "a": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]}}  )",
      std::string("\1\7\0\0\0", 5))});
  ASSERT_OK(file);
  EXPECT_EQ(valuesOf<int32_t>(*file->get("b")), std::vector{7});
}

TEST_F(SafetensorsFiles, MapPastFourGigabytesWithoutReading) {
  write(
      R"({"big":{"dtype":"F32","shape":[1342177280],"data_offsets":[0,5368709120]},
            "tail":{"dtype":"BOOL","shape":[1],"data_offsets":[5368709120,5368709121]}})");
  std::filesystem::resize_file(path,
                               std::filesystem::file_size(path) + 5368709120);
  std::ofstream(path, std::ios::app) << '\1';
  rusage before{}, after{};
  getrusage(RUSAGE_SELF, &before);
  const Tensor big = *Safetensors::open({path})->get("big");
  EXPECT_EQ(static_cast<const char *>(big.data)[big.byteSize()], 1);
  EXPECT_EQ(valuesOf<char>(*Safetensors::open({path})->get("tail")),
            std::vector{'\1'});
  getrusage(RUSAGE_SELF, &after);
  EXPECT_LT(after.ru_maxrss - before.ru_maxrss, 100 * 1024);
}

TEST_F(SafetensorsFiles, RefuseDamageByName) {
  const auto entry = [](const std::string &shape, const std::string &offsets) {
    return R"({"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" +
           offsets + "}";
  };
  const std::string good = entry("[2]", "[0,8]");
  const std::pair<std::string, const char *> cases[] = {
      {"", "not JSON"},
      {"{} x", "not JSON"},
      {"[]", "not a JSON object"},
      {R"({"x":3})", "'x' is not a JSON object"},
      {R"({"x":{"dtype":"F32","shape":[]}})", "no 'data_offsets'"},
      {R"({"x":{"dtype":[]}})", "'dtype' to be a string"},
      {R"({"x":{"shape":[],"shape":[]}})", "two of 'shape'"},
      {R"({"x":)" + entry("[-2]", "[0,8]") + "}", "'shape' to be a list"},
      {R"({"x":)" + entry("[[2]]", "[0,8]") + "}", "'shape' to be a list"},
      {R"({"x":)" + entry("[2]", "[8,0]") + "}", "a start and an end"},
      {R"({"x":)" + entry("[4]", "[0,16]") + "}",
       "needs 16 bytes of data, found 8"},
      {R"({"x":)" + good + R"(,"x":)" + good + "}", "listed twice"},
      {R"({"x":)" + good + R"(,"y":)" + good + "}", "overlap"},
      {R"({"x":)" + entry("[1]", "[4,8]") + "}",
       "'x' at byte 0 of the data, found it at 4"},
      {R"({"x":)" + entry("[1]", "[0,4]") + "}",
       "expected 4 bytes of data, found 8"},
      {"{}", "expected 0 bytes of data, found 8"},
      {R"({"__metadata__":)" + std::string(100000, '['), "nests more than 16"}};
  for (const auto &[header, words] : cases)
    EXPECT_ERROR(open(header, 8), InvalidFile, "in.safetensors", words);

  const auto withShape = [&](const std::string &shape) {
    return open(R"({"x":)" + entry(shape, "[0,8]") + "}", 8)->get("x");
  };
  EXPECT_ERROR(withShape("[3]"), InvalidFile, "'x'", "expected 12 bytes",
               "found 8");
  EXPECT_ERROR(withShape("[4611686018427387906]"), InvalidFile, "2^46");
  EXPECT_ERROR(withShape("[2,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]"),
               InvalidFile, "rank");

  const std::pair<std::string, const char *> wholeFiles[] = {
      {"", "found 0 bytes"},
      {std::string(16, '\xff'), "at most 100000000"},
      {std::string("\x40\0\0\0\0\0\0\0{}", 10), "cut short"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
  for (const auto &[bytes, words] : wholeFiles) {
    std::ofstream(path) << bytes;
    EXPECT_ERROR(Safetensors::open({path}), InvalidFile, "in.safetensors",
                 words);
  }
}

TEST_F(SafetensorsFiles, SaveAlignedAndJoinSeveralFiles) {
  char mask[] = {1, 0, 1};
  int64_t ids[] = {5, 6};
  const Tensor shared{.data = mask, .type = DType::I1, .shape = {3}};
  const std::string other = folder / "other.safetensors";
  ASSERT_OK(saveSafetensors(
      path, {{"both", shared},
             {"ids", {.data = ids, .type = DType::I64, .shape = {2}}},
             {"none", {.shape = {0, 2}}}}));
  ASSERT_OK(saveSafetensors(other, {{"mask", shared}, {"both", shared}}));
  const auto files = Safetensors::open({path, other});
  EXPECT_EQ(valuesOf<int64_t>(*files->get("ids")),
            (std::vector<int64_t>{5, 6}));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(files->get("ids")->data) % 8, 0U);
  EXPECT_EQ(valuesOf<char>(*files->get("mask")), (std::vector<char>{1, 0, 1}));
  EXPECT_TRUE(files->contains("none"));
  EXPECT_ERROR(files->get("both"), InvalidArgument, "in.safetensors",
               "other.safetensors");
  EXPECT_ERROR(files->get("gate_up"), InvalidArgument, "'gate_up'",
               "other.safetensors");

  EXPECT_ERROR(saveSafetensors(path, {{"a", shared}, {"a", shared}}),
               InvalidArgument, "'a' is taken");
  EXPECT_ERROR(saveSafetensors(path, {{"\xff", shared}}), InvalidArgument,
               "UTF-8");
  EXPECT_ERROR(
      saveSafetensors(path, {{"a", {.data = ids, .place = Place::cuda(0)}}}),
      InvalidArgument, "download");
}

TEST_F(SafetensorsFiles, KeepThePermissionsOfTheFileThatTheyReplace) {
  using std::filesystem::perms;
  ASSERT_OK(saveSafetensors(path, {}));
  for (const perms mode : {perms(0600), perms(0666)}) {
    std::filesystem::permissions(path, mode);
    ASSERT_OK(saveSafetensors(path, {}));
    EXPECT_EQ(std::filesystem::status(path).permissions(), mode);
  }
}

TEST_F(SafetensorsFiles, KeepTheAccessListOfTheFileThatTheyReplace) {
  using namespace std::string_view_literals;
  // The owner may write and user 7 may read, but the file's group may not.
  constexpr auto kList = "\2\0\0\0"
                         "\x01\0\6\0\xff\xff\xff\xff"
                         "\x02\0\4\0\7\0\0\0"
                         "\x04\0\0\0\xff\xff\xff\xff"
                         "\x10\0\4\0\xff\xff\xff\xff"
                         "\x20\0\0\0\xff\xff\xff\xff"sv;
  constexpr const char *kName = "system.posix_acl_access";
  const auto listAfterSaving = [&] {
    EXPECT_OK(saveSafetensors(path, {}));
    char list[100];
    const ssize_t size = getxattr(path.c_str(), kName, list, sizeof(list));
    return std::string(list, std::max<ssize_t>(size, 0));
  };
  ASSERT_OK(saveSafetensors(path, {}));
  if (setxattr(folder.path.c_str(), "system.posix_acl_default", kList.data(),
               kList.size(), 0) != 0)
    GTEST_SKIP() << "this file system has no access control lists";
  EXPECT_EQ(listAfterSaving(), "");
  ASSERT_EQ(removexattr(folder.path.c_str(), "system.posix_acl_default"), 0);
  ASSERT_EQ(setxattr(path.c_str(), kName, kList.data(), kList.size(), 0), 0);
  EXPECT_EQ(listAfterSaving(), kList);
}

TEST_F(SafetensorsFiles, AppearWholeOrNotAtAll) {
  std::ofstream(path) << "before";
  const NamedTensors tensors{{"x", *hostTensor(DType::F32, {100000})}};
  const auto onFullDisk = [&] {
    const rlimit limit{4096, 4096};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    std::_Exit(
        fails(saveSafetensors(path, tensors), ErrorCode::Io, {"in.safetensors"})
            ? 0
            : 1);
  };
  EXPECT_EXIT(onFullDisk(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(*files::read(path, 100), "before");
  EXPECT_EQ(folder.files().size(), 1U);
  EXPECT_ERROR(saveSafetensors(folder / "no/out", tensors), Io, "no/out");

  std::filesystem::create_symlink(path, folder / "link");
  ASSERT_OK(saveSafetensors(folder / "link", tensors));
  EXPECT_TRUE(Safetensors::open({path})->contains("x"));
}

} // namespace
} // namespace gradfuse::test
