#include "runtime/core/files/SafetensorsHeader.h"

#include "runtime/core/Errors.h"
#include "runtime/core/files/Words.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

namespace gradfuse::files {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kMetadata = "__metadata__";

Error invalidFile(const auto &...parts) {
  return makeError(ErrorCode::InvalidFile, parts...);
}

/// Takes the parser's events, so that a hostile header builds no tree. Depth 1
/// is the list of tensors, 2 a tensor's fields, and 3 a field's numbers.
class HeaderReader final : public Json::json_sax_t {
public:
  SafetensorsIndex index;
  std::string fault;

  bool null() override { return other(); }
  bool boolean(bool) override { return other(); }
  bool number_integer(int64_t) override { return other(); }
  bool number_float(double, const std::string &) override { return other(); }
  bool binary(binary_t &) override { return other(); }

  bool number_unsigned(uint64_t value) override {
    if (isIgnored() || depth != 3 || value > INT64_MAX)
      return other();
    auto &list = field == "shape" ? entry.shape : offsets;
    if (list.size() <= kMaxRank)
      list.push_back(static_cast<int64_t>(value));
    return true;
  }

  bool string(std::string &value) override {
    if (isIgnored() || depth != 2 || field != "dtype")
      return other();
    entry.dtype = std::move(value);
    return true;
  }

  bool key(std::string &text) override {
    if (depth == 1) {
      name = std::move(text);
      field.clear();
    } else if (depth == 2) {
      field = std::move(text);
      if (!isIgnored() && !fieldsSeen.insert(field).second)
        return refuse("tensor '", name, "' has two of '", field, "'");
    }
    return true;
  }

  bool start_object(size_t) override {
    return (depth <= 1 || other()) && descend();
  }
  bool end_object() override {
    return --depth != 1 || name == kMetadata || finishEntry();
  }
  bool start_array(size_t) override {
    return ((depth == 2 && field != "dtype") || other()) && descend();
  }
  bool end_array() override {
    --depth;
    return true;
  }

  bool parse_error(size_t position, const std::string &,
                   const Json::exception &) override {
    return refuse("its header is not JSON, near byte ", position + kWordBytes);
  }

private:
  bool refuse(const auto &...parts) {
    fault = concatText(parts...);
    return false;
  }

  bool isIgnored() const {
    return (depth >= 1 && name == kMetadata) ||
           (depth >= 2 && field != "dtype" && field != "shape" &&
            field != "data_offsets");
  }

  /// For a value that no tensor has a use for.
  bool other() {
    if (isIgnored())
      return true;
    if (depth == 0)
      return refuse("its header is not a JSON object");
    if (depth == 1)
      return refuse("tensor '", name, "' is not a JSON object");
    return refuse("tensor '", name, "': expected '", field, "' to be ",
                  field == "dtype" ? "a string"
                                   : "a list of integers of 0 or more");
  }

  bool descend() {
    return ++depth <= kMaxSafetensorsNesting ||
           refuse("its header nests more than ", kMaxSafetensorsNesting,
                  " deep");
  }

  bool finishEntry() {
    for (const char *needed : {"dtype", "shape", "data_offsets"})
      if (!fieldsSeen.contains(needed))
        return refuse("tensor '", name, "' has no '", needed, "'");
    if (offsets.size() != 2 || offsets[0] > offsets[1])
      return refuse("tensor '", name,
                    "': expected 'data_offsets' to be a start and an end");
    entry.begin = offsets[0];
    entry.end = offsets[1];
    offsets.clear();
    fieldsSeen.clear();
    return index.emplace(name, std::exchange(entry, {})).second ||
           refuse("tensor '", name, "' is listed twice");
  }

  int depth = 0;
  std::string name, field;
  std::set<std::string> fieldsSeen;
  SafetensorsEntry entry;
  std::vector<int64_t> offsets;
};

Result<void> checkRanges(const SafetensorsIndex &index, uint64_t dataBytes) {
  std::vector<const SafetensorsIndex::value_type *> stored;
  for (const auto &item : index) {
    if (item.second.end > dataBytes)
      return invalidFile("it is cut short: tensor '", item.first, "' needs ",
                         item.second.end, " bytes of data, found ", dataBytes);
    if (item.second.begin < item.second.end)
      stored.push_back(&item);
  }
  std::ranges::sort(stored, {}, [](auto *item) { return item->second.begin; });
  for (size_t i = 1; i < stored.size(); ++i)
    if (stored[i]->second.begin < stored[i - 1]->second.end)
      return invalidFile("tensors '", stored[i - 1]->first, "' and '",
                         stored[i]->first, "' overlap");
  // The format forbids bytes of no tensor, where another file could hide.
  uint64_t covered = 0;
  for (const auto *item : stored) {
    if (item->second.begin > covered)
      return invalidFile("expected tensor '", item->first, "' at byte ",
                         covered, " of the data, found it at ",
                         item->second.begin, ", after a hole");
    covered = item->second.end;
  }
  if (covered < dataBytes)
    return invalidFile("expected ", covered, " bytes of data, found ",
                       dataBytes, ": the rest belong to no tensor");
  return {};
}

} // namespace

std::optional<DType> parseSafetensorsType(std::string_view dtype) {
  for (const DTypeInfo &row : allDTypes())
    if (row.safetensorsName == dtype)
      return row.type;
  return std::nullopt;
}

Result<SafetensorsIndex> readSafetensorsHeader(std::string_view file) {
  if (file.size() < kWordBytes)
    return invalidFile("expected a safetensors file, found ", file.size(),
                       " bytes");
  if (file.starts_with("version https://git-lfs"))
    return invalidFile("expected a safetensors file, found a Git LFS pointer; "
                       "run 'git lfs pull'");
  const uint64_t headerBytes = takeWord(file);
  if (headerBytes > kMaxSafetensorsHeaderBytes)
    return invalidFile("expected a safetensors header of at most ",
                       kMaxSafetensorsHeaderBytes, " bytes, found a size of ",
                       headerBytes);
  if (headerBytes > file.size())
    return invalidFile("it is cut short: expected a header of ", headerBytes,
                       " bytes, found ", file.size());
  HeaderReader reader;
  if (!Json::sax_parse(file.substr(0, headerBytes), &reader))
    return invalidFile(reader.fault);
  GRADFUSE_TRY(checkRanges(reader.index, file.size() - headerBytes));
  for (auto &[name, entry] : reader.index) {
    entry.begin += kWordBytes + headerBytes;
    entry.end += kWordBytes + headerBytes;
  }
  return std::move(reader.index);
}

Result<std::string>
writeSafetensorsHeader(const std::vector<const NamedTensor *> &tensors) {
  Json header = Json::object();
  int64_t offset = 0;
  for (const NamedTensor *named : tensors) {
    const auto &[name, tensor] = *named;
    if (name == kMetadata || header.contains(name))
      return invalidArgument("the name '", name, "' is taken");
    header[name] = {
        {"dtype", info(tensor.type).safetensorsName},
        {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
        {"data_offsets", {offset, offset + tensor.byteSize()}}};
    offset += tensor.byteSize();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error &) {
    return invalidArgument("a tensor's name is not UTF-8");
  }
  text.append(-text.size() % kWordBytes, ' ');
  std::string bytes;
  appendWord(bytes, text.size());
  return bytes + text;
}

} // namespace gradfuse::files
