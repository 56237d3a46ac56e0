// tiledag declares the driver's and NVRTC's interfaces itself. These compare them with NVIDIA's.

#include <type_traits>

#include <gmock/gmock.h>

#include <tiledag/runtime/cuda/driver_api.h>
#include <tiledag/runtime/cuda/nvrtc_api.h>

#if __has_include(<cuda.h>) && __has_include(<nvrtc.h>)
#include <cuda.h>
#include <nvrtc.h>

namespace tiledag::detail {
namespace {

// NVIDIA's type for one of ours.
template <class T>
struct Official : std::type_identity<T> {};
template <class T>
using OfficialType = typename Official<T>::type;
template <class T>
struct Official<T*> : std::type_identity<OfficialType<T>*> {};
template <class T>
struct Official<const T> : std::type_identity<const OfficialType<T>> {};
template <class Result, class... Parameters>
struct Official<Result(Parameters...)>
    : std::type_identity<OfficialType<Result>(OfficialType<Parameters>...)> {};

#define OFFICIAL(Ours, Theirs)                         \
  template <>                                          \
  struct Official<Ours> : std::type_identity<Theirs> { \
    static_assert(sizeof(Ours) == sizeof(Theirs));     \
    static_assert(alignof(Ours) == alignof(Theirs));   \
  };
OFFICIAL(cu::Context, CUcontext)
OFFICIAL(cu::Event, CUevent)
OFFICIAL(cu::Function, CUfunction)
OFFICIAL(cu::Module, CUmodule)
OFFICIAL(cu::Pool, CUmemoryPool)
OFFICIAL(cu::Stream, CUstream)
OFFICIAL(cu::Result, CUresult)
OFFICIAL(cu::AllocationType, CUmemAllocationType)
OFFICIAL(cu::CaptureMode, CUstreamCaptureMode)
OFFICIAL(cu::CaptureStatus, CUstreamCaptureStatus)
OFFICIAL(cu::DeviceAttribute, CUdevice_attribute)
OFFICIAL(cu::EventFlag, CUevent_flags)
OFFICIAL(cu::FunctionAttribute, CUfunction_attribute)
OFFICIAL(cu::JitOption, CUjit_option)
OFFICIAL(cu::LocationType, CUmemLocationType)
OFFICIAL(cu::PoolAttribute, CUmemPool_attribute)
OFFICIAL(cu::PoolProperties, CUmemPoolProps)
OFFICIAL(rtc::Program, nvrtcProgram)
OFFICIAL(rtc::Result, nvrtcResult)
#undef OFFICIAL

template <class Ours, class Theirs>
constexpr bool kSameType = std::is_same_v<OfficialType<Ours>, Theirs>;

#define EXPANDED(name) #name

TEST(ApiTables, DriverFunctionsHaveTheSignaturesOfCudaH){
#define ROW(member, official, suffix, parameters) \
  EXPECT_TRUE((kSameType<decltype(cu::Api::member), decltype(&(official))>)) << #official;
    TILEDAG_CUDA_FUNCTIONS(ROW)
#undef ROW
}

TEST(ApiTables, DriverSymbolsAreThoseThatCudaHLinksTo){
// Drivers before CUDA 12.8 have only the first version, whose signature is the same.
#undef cuEventElapsedTime
#define ROW(member, official, suffix, parameters) \
  EXPECT_STREQ(#official suffix, EXPANDED(official));
    TILEDAG_CUDA_FUNCTIONS(ROW)
#undef ROW
}

TEST(ApiTables, DriverConstantsHaveTheTypesAndValuesOfCudaH){
#define ROW(Type, name, value, official)                               \
  EXPECT_TRUE((kSameType<cu::Type, decltype(official)>)) << #official; \
  EXPECT_EQ(static_cast<unsigned>(cu::name), official);
    TILEDAG_CUDA_CONSTANTS(ROW)
#undef ROW
}

TEST(ApiTables, MacrosHaveTheValuesOfCudaH) {
  EXPECT_EQ(cu::kMapToDevice, CU_MEMHOSTALLOC_DEVICEMAP);
}

TEST(ApiTables, PoolPropertiesHaveTheLayoutOfCudaH) {
  EXPECT_EQ(offsetof(cu::PoolProperties, allocation_type), offsetof(CUmemPoolProps, allocType));
  EXPECT_EQ(offsetof(cu::PoolProperties, handle_types), offsetof(CUmemPoolProps, handleTypes));
  EXPECT_EQ(offsetof(cu::PoolProperties, location_type), offsetof(CUmemPoolProps, location.type));
  EXPECT_EQ(offsetof(cu::PoolProperties, location), offsetof(CUmemPoolProps, location.id));
  EXPECT_EQ(cu::PoolProperties{}.handle_types, CU_MEM_HANDLE_TYPE_NONE);
}

TEST(ApiTables, NvrtcFunctionsAndConstantsAreThoseOfNvrtcH) {
#define ROW(member, official, parameters)                                                   \
  EXPECT_TRUE((kSameType<decltype(rtc::Api::member), decltype(&(official))>)) << #official; \
  EXPECT_STREQ(#official, EXPANDED(official));
  TILEDAG_NVRTC_FUNCTIONS(ROW)
#undef ROW
#define ROW(name, value, official) EXPECT_EQ(static_cast<unsigned>(rtc::name), official);
  TILEDAG_NVRTC_CONSTANTS(ROW)
#undef ROW
}

}  // namespace
}  // namespace tiledag::detail

#else

TEST(ApiTables, AgreeWithTheToolkit) { GTEST_SKIP() << "needs the toolkit's cuda.h and nvrtc.h"; }

#endif
