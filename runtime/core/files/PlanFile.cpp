// A plan file is four words (magic number, format version, the body's size and
// its checksum) and then the body: `PlanData`'s fields in the order given here.
// An integer is a word, a string or list starts with its length, and a variant
// starts with its alternative's index.
//
// Every released version must stay readable. To add a field, raise the version,
// and have the reader take the field only from files of that version or later.
#include "runtime/core/files/PlanFile.h"

#include "runtime/core/Errors.h"
#include "runtime/core/Hash.h"
#include "runtime/core/files/Words.h"

#include <concepts>
#include <tuple>
#include <type_traits>
#include <utility>

namespace gradfuse::plan {
namespace {

using files::kWordBytes;

constexpr std::string_view kMagic = "\x89GFPLAN\n";

template <typename T, typename Struct>
concept Is = std::same_as<std::remove_const_t<T>, Struct>;
template <typename T>
concept Word = std::is_integral_v<T> || std::is_enum_v<T>;

auto fields(Is<SizeExpr::Token> auto &x) { return std::tie(x.op, x.value); }
auto fields(Is<Dim::Term> auto &x) { return std::tie(x.factor, x.symbols); }
auto fields(Is<TensorSpec> auto &x) {
  return std::tie(x.name, x.role, x.type, x.shape, x.overwrites, x.accumulates,
                  x.defaultsToOne);
}
auto fields(Is<Buffer> auto &x) {
  return std::tie(x.storage, x.bytes, x.tensor, x.contents, x.label);
}
auto fields(Is<View> auto &x) { return std::tie(x.buffer, x.byteOffset); }
auto fields(Is<TensorMap> auto &x) {
  return std::tie(x.base, x.type, x.dims, x.byteStrides, x.box, x.swizzleBytes);
}
auto fields(Is<StatusArgument> auto &) { return std::tie(); }
auto fields(Is<Kernel> auto &x) { return std::tie(x.name, x.source, x.cubin); }
auto fields(Is<Header> auto &x) { return std::tie(x.name, x.text); }
auto fields(Is<LaunchInfo> auto &x) {
  return std::tie(x.bytesRead, x.bytesWritten, x.matmulFlops, x.sources,
                  x.notes);
}
auto fields(Is<Launch> auto &x) {
  return std::tie(x.kernel, x.blocks, x.threads, x.sharedBytes,
                  x.persistentBlocksPerSm, x.arguments, x.reads, x.writes,
                  x.feeds, x.info);
}
auto fields(Is<Repeat> auto &x) {
  return std::tie(x.rows, x.chunkRows, x.beginSymbol, x.countSymbol, x.body);
}
auto fields(Is<Phase> auto &x) { return std::tie(x.workspace, x.commands); }
auto fields(Is<Surplus> auto &x) { return std::tie(x.size, x.op); }
auto fields(Is<PlanData> auto &x) {
  return std::tie(x.name, x.target, x.symbols, x.tensors, x.buffers, x.kernels,
                  x.checks, x.forward, x.backward, x.innerDims, x.headers);
}

/// What format 2 added, after a record's `fields`.
auto fieldsOfFormat2(auto &) { return std::tie(); }
auto fieldsOfFormat2(Is<TensorSpec> auto &x) {
  return std::tie(x.pinnedBy, x.tiedBy);
}
auto fieldsOfFormat2(Is<PlanData> auto &x) {
  return std::tie(x.hints, x.surpluses);
}
auto fieldsOfFormat2(Is<Kernel> auto &x) { return std::tie(x.leanSource); }
auto fieldsOfFormat2(Is<Launch> auto &x) {
  return std::tie(x.clusterBlocks, x.dependent);
}

template <typename T>
concept Record = requires(T &record) { fields(record); };

struct Writer {
  void write(Word auto value) {
    files::appendWord(bytes, static_cast<uint64_t>(value));
  }
  void write(const std::string &text) {
    write(text.size());
    bytes += text;
  }
  template <typename T>
  void write(std::span<const T> list) {
    write(list.size());
    for (const T &item : list)
      write(item);
  }
  template <typename T>
  void write(const std::vector<T> &list) {
    write(std::span(list));
  }
  void write(const Dim &dim) { write(dim.terms); }
  void write(const SizeExpr &size) { write(size.tokens()); }
  template <typename... T>
  void write(const std::variant<T...> &variant) {
    write(variant.index());
    std::visit([this](const auto &each) { this->write(each); }, variant);
  }
  void write(const Record auto &record) {
    std::apply([&](const auto &...field) { (write(field), ...); },
               std::tuple_cat(fields(record), fieldsOfFormat2(record)));
  }

  std::string bytes;
};

/// Each `read` says whether the bytes held a value of that type.
struct Reader {
  template <Word T>
  bool read(T &value) {
    if (rest.size() < kWordBytes)
      return false;
    const uint64_t word = files::takeWord(rest);
    value = static_cast<T>(word);
    return static_cast<uint64_t>(value) == word;
  }
  bool read(std::string &text) {
    size_t size = 0;
    if (!read(size) || size > rest.size())
      return false;
    text = rest.substr(0, size);
    rest.remove_prefix(size);
    return true;
  }
  /// Grows an item at a time, so that a false length allocates nothing.
  template <typename T>
  bool read(std::vector<T> &list) {
    size_t size = 0;
    if (!read(size))
      return false;
    while (list.size() < size)
      if (!read(list.emplace_back()))
        return false;
    return true;
  }
  bool read(Dim &dim) {
    if (version >= 2)
      return read(dim.terms);
    // Format 1 has a factor, and a symbol or -1.
    int64_t factor = 0;
    int symbol = 0;
    if (!read(factor) || !read(symbol))
      return false;
    dim = symbol == -1 ? Dim::constant(factor) : Dim::symbol(symbol, factor);
    return true;
  }
  bool read(SizeExpr &size) {
    std::vector<SizeExpr::Token> tokens;
    if (!read(tokens))
      return false;
    auto parsed = SizeExpr::fromPostfix(std::move(tokens));
    if (!parsed)
      return false;
    size = *std::move(parsed);
    return true;
  }
  template <typename... T>
  bool read(std::variant<T...> &variant) {
    size_t index = 0, next = 0;
    return read(index) &&
           ((next++ == index && read(variant.template emplace<T>())) || ...);
  }
  bool read(Record auto &record) {
    const auto readAll = [&](auto &...field) { return (read(field) && ...); };
    return std::apply(readAll, fields(record)) &&
           (version < 2 || std::apply(readAll, fieldsOfFormat2(record)));
  }

  std::string_view rest;
  uint64_t version = 0;
};

Error invalidPlan(const auto &...parts) {
  return makeError(ErrorCode::InvalidFile, parts...);
}

} // namespace

bool looksLikePlan(std::string_view bytes) { return bytes.starts_with(kMagic); }

std::string withPreamble(std::string_view body, uint64_t version) {
  std::string bytes(kMagic);
  for (const uint64_t word : {version, body.size(), checksum(body)})
    files::appendWord(bytes, word);
  return bytes.append(body);
}

std::string encode(const PlanData &plan) {
  Writer writer;
  writer.write(plan);
  return withPreamble(writer.bytes);
}

Result<PlanData> decode(std::string_view bytes) {
  if (!looksLikePlan(bytes))
    return invalidPlan("expected a plan written by gradfuse-compile, found ",
                       bytes.empty() ? "an empty file"
                                     : "another kind of file");
  Reader reader{bytes.substr(kMagic.size())};
  uint64_t version = 0, size = 0, sum = 0;
  if (!reader.read(version) || !reader.read(size) || !reader.read(sum))
    return invalidPlan("the plan is cut short, at ", bytes.size(), " bytes");
  if (version < 1 || version > kFormatVersion)
    return invalidPlan("expected plan format ", kFormatVersion,
                       " or earlier, found ", version,
                       "; use a later gradfuse, or compile the plan again");
  if (size != reader.rest.size())
    return invalidPlan("the plan is damaged: expected ", size,
                       " bytes after its preamble, found ", reader.rest.size());
  if (sum != checksum(reader.rest))
    return invalidPlan("the plan is damaged: its checksum does not match; copy "
                       "or compile it again");
  reader.version = version;
  PlanData plan;
  if (!reader.read(plan) || !reader.rest.empty())
    return invalidPlan("the plan is malformed near byte ",
                       bytes.size() - reader.rest.size());
  return plan;
}

} // namespace gradfuse::plan
