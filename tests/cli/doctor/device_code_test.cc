#include "cli/doctor/binary/device_code.h"

#include <cuda.h>
#include <elf.h>
#include <sys/stat.h>

#include <cstring>
#include <random>

#include "absl/strings/str_join.h"
#include "cli/doctor/binary/library_name.h"
#include "tests/cli/doctor/findings.h"
#include "tests/support/testing.h"

namespace relight {
extern const unsigned char kDoctorKernel[];
}

namespace relight::doctor {
namespace {

using test::Fixture;
using test::Must;

std::string Targets(const DeviceCode& code) {
  return absl::StrJoin(code.units(), " | ", [](std::string* text, const DeviceCode::Unit& unit) {
    *text += absl::StrJoin(unit.targets(), " ");
  });
}

// The doctor's own kernel, which the release's nvcc 12 compiles.
std::string RealFatBinary() {
  uint64_t size = 0;
  std::memcpy(&size, kDoctorKernel + 8, sizeof(size));
  return {reinterpret_cast<const char*>(kDoctorKernel), 16 + size};
}

// The least ELF file with that section.
std::string ElfAround(const std::string& fat_binaries) {
  const std::string names("\0.nv_fatbin\0", 12);
  struct {
    Elf64_Ehdr header;
    Elf64_Shdr names;
    Elf64_Shdr code;
  } start{};
  std::memcpy(start.header.e_ident, ELFMAG "\2\1", SELFMAG + 2);
  start.header.e_shoff = sizeof(Elf64_Ehdr);
  start.header.e_shentsize = sizeof(Elf64_Shdr);
  start.header.e_shnum = 2;
  start.names.sh_offset = sizeof(start);
  start.names.sh_size = names.size();
  start.code.sh_name = 1;
  start.code.sh_offset = sizeof(start) + names.size();
  start.code.sh_size = fat_binaries.size();
  return std::string(reinterpret_cast<char*>(&start), sizeof(start)) + names + fat_binaries;
}

absl::StatusOr<DeviceCode> ReadBytes(const std::string& bytes) {
  const test::ScratchDir dir;
  test::WriteFile(dir / "file", bytes);
  return ReadDeviceCode(dir / "file");
}

TEST(DeviceCode, ListsMachineCodeAndPtx) {
  const DeviceCode code = Must(ReadDeviceCode(Fixture("with_libraries")));
  EXPECT_EQ(Targets(code), "compute_75 sm_90a");
  EXPECT_EQ(code.cuda_version(), CUDA_VERSION);
}

TEST(DeviceCode, PassesOverSourceFilesWithoutKernels) {
  const DeviceCode code = Must(ReadDeviceCode(Fixture("for_turing")));
  EXPECT_EQ(Targets(code), "sm_75");
  EXPECT_EQ(code.cuda_version(), CUDA_VERSION) << "read from a cubin, for want of PTX";
}

TEST(DeviceCode, ReadsPastPaddingAndListsEqualUnitsOnce) {
  const std::string two = RealFatBinary() + std::string(24, '\0') + RealFatBinary();
  EXPECT_EQ(Targets(Must(ReadBytes(ElfAround(two)))),
            "sm_60 sm_70 compute_75 sm_75 sm_80 sm_90 sm_100 sm_120");
}

TEST(DeviceCode, APlainProgramHasNone) {
  EXPECT_EQ(Targets(Must(ReadDeviceCode(Fixture("fake_nvidia.so")))), "");
}

TEST(DeviceCode, RefusesWhatIsNoElfFile) {
  const test::ScratchDir dir;
  ASSERT_EQ(mkfifo((dir / "fifo").c_str(), 0600), 0);
  EXPECT_TRUE(absl::IsInvalidArgument(ReadDeviceCode(dir / "fifo").status()));
  EXPECT_TRUE(absl::IsInvalidArgument(ReadDeviceCode(dir.path()).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(ReadBytes("").status()));
  EXPECT_TRUE(absl::IsInvalidArgument(ReadBytes("#!/bin/sh\nexit 0\n").status()));
  EXPECT_TRUE(absl::IsNotFound(ReadDeviceCode(dir / "absent").status()));
}

TEST(DeviceCode, SaysThatAFileIsCutShort) {
  const std::string whole = test::ReadFile(Fixture("for_turing"));
  for (const size_t size : {size_t{10}, size_t{64}, whole.size() / 2, whole.size() - 1}) {
    EXPECT_CONTAINS(ReadBytes(whole.substr(0, size)).status().message(), "cut short");
  }
}

TEST(DeviceCode, SaysThatAFatBinaryIsDamaged) {
  // Its magic number, its size, then the first entry's header size and size.
  for (const size_t at : {0, 15, 23, 31}) {
    std::string damaged = RealFatBinary();
    damaged[at] = '\xff';
    EXPECT_CONTAINS(ReadBytes(ElfAround(damaged)).status().message(), "damaged at offset") << at;
  }
}

TEST(DeviceCode, SurvivesRandomDamageToHeaders) {
  std::mt19937_64 random(test::Seed());
  const std::string whole = ElfAround(RealFatBinary());
  const test::ScratchDir dir;
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string damaged = whole;
    for (int i = 0; i < 3; ++i) damaged[random() % 400] = round % 2 == 0 ? random() : 0;
    test::WriteFile(dir / std::to_string(round), damaged);
    refused += ReadDeviceCode(dir / std::to_string(round)).ok() ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 1000);
}

TEST(LibraryName, KnowsPartsVersionsAndBundledCopies) {
  const auto describe = [](const char* path) {
    const auto name = ParseLibraryName(path);
    return name ? absl::StrCat(name->family, name->main ? " " : " part ", name->major) : "";
  };
  EXPECT_EQ(describe("/usr/lib/libcublas.so.12.8.4.1"), "cuBLAS 12");
  EXPECT_EQ(describe("torch/lib/libcublasLt-b6d14a74.so.11"), "cuBLAS part 11");
  EXPECT_EQ(describe("libcudnn.so.9"), "cuDNN 9");
  EXPECT_EQ(describe("libcudnn_cnn_train.so.8.9.7"), "cuDNN part 8");
  for (const char* other : {"libcublas.so", "libcublasmp.so.0", "libcudnn.so.9/x", "", "/"}) {
    EXPECT_EQ(describe(other), "") << other;
  }
}

}  // namespace
}  // namespace relight::doctor
