#include "runtime/core/DTypes.h"
#include "test/runtime/Support.h"

#include <cuda.h>

#include <bit>
#include <map>
#include <set>

namespace gradfuse {
namespace {

TEST(DTypes, HaveOneConsistentRowEach) {
  std::set<std::string_view> names, fileNames;
  std::set<std::pair<int, int>> encodings;
  for (const DTypeInfo &row : allDTypes()) {
    EXPECT_EQ(&info(row.type), &row);
    EXPECT_TRUE(names.insert(row.name).second) << row.name;
    EXPECT_TRUE(fileNames.insert(row.safetensorsName).second) << row.name;
    EXPECT_TRUE(encodings.emplace(row.dlpackCode, row.dlpackBits).second);
    EXPECT_EQ(row.dlpackBits, 8 * row.bytes) << row.name;
    EXPECT_EQ(row.exponentBits + row.fractionBits,
              row.name.find('f') != std::string_view::npos ? 8 * row.bytes - 1
                                                           : 0)
        << row.name;
  }
  EXPECT_FALSE(isKnown(static_cast<DType>(allDTypes().size())));
}

TEST(DTypes, KeepTheNumbersThatPlansStore) {
  int number = 0;
  for (const char *name : {"f32", "bf16", "f16", "i32", "i64", "i1"})
    EXPECT_EQ(toString(static_cast<DType>(number++)), name);
}

TEST(DTypes, AgreeWithTheDriversHeader) {
  const std::map<DType, CUtensorMapDataType> expected = {
      {DType::F32, CU_TENSOR_MAP_DATA_TYPE_FLOAT32},
      {DType::BF16, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16},
      {DType::F16, CU_TENSOR_MAP_DATA_TYPE_FLOAT16},
      {DType::I32, CU_TENSOR_MAP_DATA_TYPE_INT32},
      {DType::I64, CU_TENSOR_MAP_DATA_TYPE_INT64}};
  for (const DTypeInfo &row : allDTypes())
    EXPECT_EQ(row.tensorMapType, row.bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                                : expected.at(row.type));
}

TEST(DTypes, GiveTheBitsOfOne) {
  EXPECT_EQ(bitsOfOne(info(DType::F32)), std::bit_cast<uint32_t>(1.0F));
  EXPECT_EQ(bitsOfOne(info(DType::BF16)), 0x3f80U);
  EXPECT_EQ(bitsOfOne(info(DType::F16)), 0x3c00U);
}

} // namespace
} // namespace gradfuse
