#pragma once

// A small vocabulary for writing LLVM IR. It uses LLVM's C interface, which compiles in a tenth of
// the time of the C++ one, and stays the same between releases.

#include <llvm-c/Core.h>

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <tiledag/dag/ir/origins.h>
#include <tiledag/dag/numbers/dtype.h>
#include <tiledag/tiling/cpu/cpu_target.h>

namespace tiledag::detail {

using IrValue = LLVMValueRef;
using IrType = LLVMTypeRef;

/// A module, with the context that owns its types.
class IrModule {
 public:
  explicit IrModule(const std::string& name);
  LLVMModuleRef get() const { return module_.get(); }
  std::string text() const;

 private:
  std::unique_ptr<LLVMOpaqueContext, void (*)(LLVMContextRef)> context_;
  std::unique_ptr<LLVMOpaqueModule, void (*)(LLVMModuleRef)> module_;
};

/// Writes one function. One lane is a scalar, and not a vector of one.
class Ir {
 public:
  /// A module with one CpuKernelFunction. Its vectors are explicit, and its variables are still in
  /// memory.
  static IrModule write_kernel(const std::string& name, const CpuTarget& target,
                               const std::function<void(const Ir&)>& body);
  /// That of the innermost write_kernel on this thread.
  static const Ir& current();

  LLVMBuilderRef builder() const {
    if (debug_scope_ != nullptr) locate();
    return builder_.get();
  }
  const CpuTarget& target() const { return target_; }
  enum Parameter : uint8_t { operands, scalars, params, begin, end, scratch };
  IrValue parameter(Parameter which) const { return LLVMGetParam(function_, which); }

  // Types. Narrow floats are integers of their width, and a boolean in memory is a byte.
  IrType integer_type(int bits, int lanes = 1) const;
  IrType type_of(DType dtype, int lanes = 1) const;
  IrType pointer_type() const;
  IrType half_type(int lanes) const;
  static IrType with_lanes(IrType element, int lanes);
  static IrType element_type(IrValue value);
  static int lanes_of(IrValue value);
  static int element_bits(IrValue value);

  // Values.
  IrValue i64(int64_t value) const;
  IrValue constant(DType dtype, uint64_t bits, int lanes = 1) const;
  /// An integer of the type of `like`.
  IrValue constant_like(IrValue like, uint64_t bits) const;
  /// 0, 1, 2 and so on.
  IrValue lane_numbers(int bits, int lanes) const;
  /// True in the lanes below `count`, an i64.
  IrValue first_lanes(IrValue count, int lanes) const;
  static IrValue named(IrValue value, std::string_view name);

  IrValue binary(LLVMOpcode opcode, IrValue a, IrValue b) const;
  /// Of integers or of floats.
  IrValue add(IrValue a, IrValue b) const;
  IrValue sub(IrValue a, IrValue b) const { return binary(LLVMSub, a, b); }
  IrValue mul(IrValue a, IrValue b) const { return binary(LLVMMul, a, b); }
  IrValue mul(IrValue a, int64_t b) const { return b == 1 ? a : mul(a, i64(b)); }
  IrValue compare(LLVMIntPredicate predicate, IrValue a, IrValue b) const;
  IrValue compare(LLVMRealPredicate predicate, IrValue a, IrValue b) const;
  IrValue select(IrValue condition, IrValue a, IrValue b) const;
  IrValue min(IrValue a, IrValue b) const { return intrinsic("llvm.smin", {a, b}); }
  IrValue max(IrValue a, IrValue b) const { return intrinsic("llvm.smax", {a, b}); }
  IrValue convert(LLVMOpcode opcode, IrValue value, IrType to) const;
  IrValue bitcast(IrValue value, IrType to) const { return convert(LLVMBitCast, value, to); }
  IrValue resize(IrValue integer, int bits, bool is_signed) const;
  /// An intrinsic that is overloaded on its first operand's type, if it has one.
  IrValue intrinsic(std::string_view name, std::vector<IrValue> args) const;
  /// A pure C function, whose result has its first operand's type.
  IrValue call(const std::string& name, std::vector<IrValue> args) const;

  // Vectors.
  IrValue splat(IrValue scalar, int lanes) const;
  IrValue lane(IrValue vector, int index) const;
  /// Lane i of the result is lane `source(i)` of a and b together. b may be null.
  IrValue shuffle(IrValue a, IrValue b, int lanes, const std::function<int(int)>& source) const;
  IrValue subvector(IrValue vector, int first, int lanes) const;
  /// Joins scalars, or vectors of one type.
  IrValue concatenate(std::vector<IrValue> parts) const;

  // Memory. Nothing is assumed of an address's alignment.
  IrValue offset(IrValue pointer, IrValue bytes) const;
  IrValue offset(IrValue pointer, int64_t bytes) const {
    return bytes == 0 ? pointer : offset(pointer, i64(bytes));
  }
  IrValue address_bits(IrValue pointer) const {
    return convert(LLVMPtrToInt, pointer, integer_type(64));
  }
  IrValue load(IrType type, IrValue pointer) const;
  IrValue store(IrValue value, IrValue pointer) const;
  /// Goes around the caches, if the address is a multiple of `alignment`.
  void store_streaming(IrValue value, IrValue pointer, int alignment) const;
  void copy_bytes(IrValue to, IrValue from, int64_t bytes) const;
  enum class Cache : uint8_t { l2 = 2, l1 };  ///< as llvm.prefetch numbers them
  void prefetch(IrValue pointer, Cache nearest = Cache::l1) const;

  /// A value that control flow changes. It ends up in a register.
  struct Variable {
    IrValue slot;
    IrType type;
  };
  Variable variable(IrValue initial, const char* name = "") const;
  IrValue get(Variable variable) const { return load(variable.type, variable.slot); }
  void set(Variable variable, IrValue value) const { store(value, variable.slot); }
  /// Adds to a number, or moves a pointer by so many bytes.
  void add_to(Variable variable, IrValue amount) const;

  // Control flow. loops.h has the loops that are made of these.
  using Body = std::function<void()>;
  enum class Likelihood : uint8_t { even, rare, usual };
  void when(IrValue condition, const Body& then, const Body& otherwise = {},
            Likelihood likelihood = Likelihood::even) const;
  /// Runs `body` at least once, and again while it gives true.
  void repeat(const char* name, const std::function<IrValue()>& body) const;

 private:
  Ir(const IrModule& module, const std::string& name, const CpuTarget& target);
  ~Ir();

  LLVMContextRef context() const { return LLVMGetModuleContext(module_); }
  void begin_line_table(const std::string& name);
  void locate() const;
  LLVMBasicBlockRef new_block(const char* name) const;
  IrValue metadata(std::vector<LLVMMetadataRef> items) const;
  void set_metadata(IrValue instruction, std::string_view kind, IrValue node) const;

  LLVMModuleRef module_;
  const CpuTarget& target_;
  std::unique_ptr<LLVMOpaqueBuilder, void (*)(LLVMBuilderRef)> builder_;
  IrValue function_ = nullptr;
  LLVMMetadataRef debug_scope_ = nullptr;  ///< only under an OriginRecorder
  const Ir* outer_ = nullptr;
  mutable bool has_streamed_ = false;
};

}  // namespace tiledag::detail
