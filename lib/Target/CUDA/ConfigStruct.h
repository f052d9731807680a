#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradfuse::cuda {

/// Prints a struct of named constants, for a device header to read.
class ConfigStruct {
public:
  explicit ConfigStruct(std::string_view name)
      : text("struct " + std::string(name) + " {\n") {}

  ConfigStruct &line(const std::string &declaration) {
    text += "  " + declaration + ";\n";
    return *this;
  }
  ConfigStruct &constant(const std::string &typeAndName,
                         const std::string &value) {
    return line("static constexpr " + typeAndName + " = " + value);
  }
  ConfigStruct &integer(const std::string &name, int64_t value) {
    return constant("int " + name, std::to_string(value));
  }
  ConfigStruct &stride(const std::string &name, int64_t value) {
    return constant("long long " + name, std::to_string(value));
  }
  ConfigStruct &flag(const std::string &name, bool value) {
    return constant("bool " + name, value ? "true" : "false");
  }

  std::string str() const { return text + "};\n"; }

private:
  std::string text;
};

inline std::string inConfigNamespace(const std::string &structs) {
  return "namespace config {\n" + structs + "} // namespace config\n";
}

} // namespace gradfuse::cuda
