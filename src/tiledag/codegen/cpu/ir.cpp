#include <tiledag/codegen/cpu/ir.h>

#include <llvm-c/DebugInfo.h>

#include <algorithm>
#include <utility>

#include <tiledag/base/fail.h>

namespace tiledag::detail {
namespace {

thread_local const Ir* current_ir = nullptr;

}  // namespace

IrModule::IrModule(const std::string& name)
    : context_(LLVMContextCreate(), LLVMContextDispose),
      module_(LLVMModuleCreateWithNameInContext(name.c_str(), context_.get()), LLVMDisposeModule) {}

std::string IrModule::text() const {
  const std::unique_ptr<char, void (*)(char*)> printed(LLVMPrintModuleToString(get()),
                                                       LLVMDisposeMessage);
  return printed.get();
}

Ir::Ir(const IrModule& module, const std::string& name, const CpuTarget& target)
    : module_(module.get()),
      target_(target),
      builder_(LLVMCreateBuilderInContext(context()), LLVMDisposeBuilder) {
  IrType parameters[] = {pointer_type(),   pointer_type(),   pointer_type(),
                         integer_type(64), integer_type(64), pointer_type()};
  function_ = LLVMAddFunction(
      module_, name.c_str(),
      LLVMFunctionType(LLVMVoidTypeInContext(context()), parameters, std::size(parameters), 0));
  int number = 0;
  for (const char* parameter : {"operands", "scalars", "params", "begin", "end", "scratch"})
    named(LLVMGetParam(function_, number++), parameter);

  const std::string_view no_unwind = "nounwind";
  LLVMAddAttributeAtIndex(
      function_, LLVMAttributeFunctionIndex,
      LLVMCreateEnumAttribute(
          context(), LLVMGetEnumAttributeKindForName(no_unwind.data(), no_unwind.size()), 0));
  // Some processors are tuned to avoid their widest registers unless the code asks for them.
  for (const char* attribute : {"prefer-vector-width", "min-legal-vector-width"}) {
    LLVMAddTargetDependentFunctionAttr(function_, attribute,
                                       std::to_string(target.vector_bytes() * 8).c_str());
  }
  if (OriginRecorder::current() != nullptr) begin_line_table(name);
  LLVMPositionBuilderAtEnd(builder(), new_block("entry"));
  outer_ = std::exchange(current_ir, this);
}

Ir::~Ir() { current_ir = outer_; }

const Ir& Ir::current() { return *current_ir; }

IrModule Ir::write_kernel(const std::string& name, const CpuTarget& target,
                          const std::function<void(const Ir&)>& body) {
  IrModule module(name);
  const Ir ir(module, name, target);
  body(ir);
  // Streaming stores are not ordered with the ordinary one that tells other threads of them.
  if (ir.has_streamed_) ir.intrinsic("llvm.x86.sse.sfence", {});
  LLVMBuildRetVoid(ir.builder());
  return module;
}

IrType Ir::integer_type(int bits, int lanes) const {
  return with_lanes(LLVMIntTypeInContext(context(), bits), lanes);
}

IrType Ir::type_of(DType dtype, int lanes) const {
  if (dtype == DType::f32) return with_lanes(LLVMFloatTypeInContext(context()), lanes);
  if (dtype == DType::f64) return with_lanes(LLVMDoubleTypeInContext(context()), lanes);
  return integer_type(bits_of(dtype), lanes);
}

IrType Ir::pointer_type() const { return LLVMPointerTypeInContext(context(), 0); }
IrType Ir::half_type(int lanes) const {
  return with_lanes(LLVMHalfTypeInContext(context()), lanes);
}
IrType Ir::with_lanes(IrType element, int lanes) {
  return lanes == 1 ? element : LLVMVectorType(element, lanes);
}

IrType Ir::element_type(IrValue value) {
  return lanes_of(value) == 1 ? LLVMTypeOf(value) : LLVMGetElementType(LLVMTypeOf(value));
}

int Ir::lanes_of(IrValue value) {
  IrType type = LLVMTypeOf(value);
  return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? static_cast<int>(LLVMGetVectorSize(type))
                                                     : 1;
}

int Ir::element_bits(IrValue value) {
  switch (LLVMGetTypeKind(element_type(value))) {
    case LLVMFloatTypeKind: return 32;
    case LLVMDoubleTypeKind: return 64;
    default: return static_cast<int>(LLVMGetIntTypeWidth(element_type(value)));
  }
}

IrValue Ir::i64(int64_t value) const { return LLVMConstInt(integer_type(64), value, 1); }

IrValue Ir::constant(DType dtype, uint64_t bits, int lanes) const {
  return splat(bitcast(LLVMConstInt(integer_type(bits_of(dtype)), bits, 0), type_of(dtype)), lanes);
}

IrValue Ir::constant_like(IrValue like, uint64_t bits) const {
  return splat(
      LLVMConstInt(element_type(like), bits & ~uint64_t{0} >> (64 - element_bits(like)), 0),
      lanes_of(like));
}

IrValue Ir::lane_numbers(int bits, int lanes) const {
  std::vector<IrValue> numbers(lanes);
  for (int lane = 0; lane < lanes; ++lane)
    numbers[lane] = LLVMConstInt(integer_type(bits), lane, 0);
  return lanes == 1 ? numbers[0] : LLVMConstVector(numbers.data(), lanes);
}

IrValue Ir::first_lanes(IrValue count, int lanes) const {
  return compare(LLVMIntSLT, lane_numbers(32, lanes), splat(resize(count, 32, true), lanes));
}

IrValue Ir::named(IrValue value, std::string_view name) {
  if (LLVMIsConstant(value) == 0) LLVMSetValueName2(value, name.data(), name.size());
  return value;
}

IrValue Ir::binary(LLVMOpcode opcode, IrValue a, IrValue b) const {
  return LLVMBuildBinOp(builder(), opcode, a, b, "");
}
IrValue Ir::add(IrValue a, IrValue b) const {
  return binary(LLVMGetTypeKind(element_type(a)) == LLVMIntegerTypeKind ? LLVMAdd : LLVMFAdd, a, b);
}
IrValue Ir::compare(LLVMIntPredicate predicate, IrValue a, IrValue b) const {
  return LLVMBuildICmp(builder(), predicate, a, b, "");
}
IrValue Ir::compare(LLVMRealPredicate predicate, IrValue a, IrValue b) const {
  return LLVMBuildFCmp(builder(), predicate, a, b, "");
}
IrValue Ir::select(IrValue condition, IrValue a, IrValue b) const {
  return LLVMBuildSelect(builder(), condition, a, b, "");
}
IrValue Ir::convert(LLVMOpcode opcode, IrValue value, IrType to) const {
  return LLVMBuildCast(builder(), opcode, value, to, "");
}

IrValue Ir::resize(IrValue integer, int bits, bool is_signed) const {
  return LLVMBuildIntCast2(builder(), integer, integer_type(bits, lanes_of(integer)),
                           is_signed ? 1 : 0, "");
}

IrValue Ir::intrinsic(std::string_view name, std::vector<IrValue> args) const {
  const unsigned id = LLVMLookupIntrinsicID(name.data(), name.size());
  if (id == 0) internal_error(fmt::format("LLVM has no intrinsic {}", name));
  IrType overload = args.empty() ? nullptr : LLVMTypeOf(args[0]);
  IrValue callee = LLVMGetIntrinsicDeclaration(module_, id, &overload,
                                               LLVMIntrinsicIsOverloaded(id) != 0 ? 1 : 0);
  return LLVMBuildCall2(builder(), LLVMGlobalGetValueType(callee), callee, args.data(), args.size(),
                        "");
}

IrValue Ir::call(const std::string& name, std::vector<IrValue> args) const {
  std::vector<IrType> types(args.size());
  std::ranges::transform(args, types.begin(), LLVMTypeOf);
  IrType type = LLVMFunctionType(types[0], types.data(), types.size(), 0);
  IrValue callee = LLVMGetNamedFunction(module_, name.c_str());
  if (callee == nullptr) callee = LLVMAddFunction(module_, name.c_str(), type);
  return LLVMBuildCall2(builder(), type, callee, args.data(), args.size(), "");
}

IrValue Ir::splat(IrValue scalar, int lanes) const {
  if (lanes_of(scalar) == lanes) return scalar;
  IrValue first = LLVMBuildInsertElement(
      builder(), LLVMGetPoison(with_lanes(LLVMTypeOf(scalar), lanes)), scalar, i64(0), "");
  return shuffle(first, nullptr, lanes, [](int) { return 0; });
}

IrValue Ir::lane(IrValue vector, int index) const {
  return lanes_of(vector) == 1 ? vector
                               : LLVMBuildExtractElement(builder(), vector, i64(index), "");
}

IrValue Ir::shuffle(IrValue a, IrValue b, int lanes, const std::function<int(int)>& source) const {
  if (lanes == 1)
    return source(0) < lanes_of(a) ? lane(a, source(0)) : lane(b, source(0) - lanes_of(a));
  std::vector<IrValue> indices(lanes);
  for (int i = 0; i < lanes; ++i) indices[i] = LLVMConstInt(integer_type(32), source(i), 0);
  return LLVMBuildShuffleVector(builder(), a, b != nullptr ? b : LLVMGetPoison(LLVMTypeOf(a)),
                                LLVMConstVector(indices.data(), lanes), "");
}

IrValue Ir::subvector(IrValue vector, int first, int lanes) const {
  return lanes == lanes_of(vector)
             ? vector
             : shuffle(vector, nullptr, lanes, [&](int i) { return first + i; });
}

IrValue Ir::concatenate(std::vector<IrValue> parts) const {
  const auto count = static_cast<int>(parts.size());
  const int width = lanes_of(parts[0]);
  if (count == 1) return parts[0];
  if (width == 1) {
    IrValue vector = LLVMGetPoison(with_lanes(LLVMTypeOf(parts[0]), count));
    for (int i = 0; i < count; ++i)
      vector = LLVMBuildInsertElement(builder(), vector, parts[i], i64(i), "");
    return vector;
  }
  parts.resize(std::bit_ceil(parts.size()), LLVMGetPoison(LLVMTypeOf(parts[0])));
  for (size_t left = parts.size(); left > 1; left /= 2) {
    for (size_t i = 0; i < left / 2; ++i) {
      parts[i] = shuffle(parts[2 * i], parts[2 * i + 1], 2 * lanes_of(parts[2 * i]),
                         [](int lane) { return lane; });
    }
  }
  return subvector(parts[0], 0, count * width);
}

IrValue Ir::offset(IrValue pointer, IrValue bytes) const {
  return LLVMBuildGEP2(builder(), integer_type(8), pointer, &bytes, 1, "");
}

IrValue Ir::load(IrType type, IrValue pointer) const {
  IrValue loaded = LLVMBuildLoad2(builder(), type, pointer, "");
  LLVMSetAlignment(loaded, 1);
  return loaded;
}

IrValue Ir::store(IrValue value, IrValue pointer) const {
  IrValue stored = LLVMBuildStore(builder(), value, pointer);
  LLVMSetAlignment(stored, 1);
  return stored;
}

void Ir::store_streaming(IrValue value, IrValue pointer, int alignment) const {
  has_streamed_ = true;
  const auto stream = [&] {
    IrValue stored = store(value, pointer);
    LLVMSetAlignment(stored, alignment);
    set_metadata(stored, "nontemporal", metadata({LLVMValueAsMetadata(constant(DType::i32, 1))}));
  };
  IrValue excess = binary(LLVMAnd, address_bits(pointer), i64(alignment - 1));
  when(
      compare(LLVMIntEQ, excess, i64(0)), stream, [&] { store(value, pointer); },
      Likelihood::usual);
}

void Ir::copy_bytes(IrValue to, IrValue from, int64_t bytes) const {
  // The last move overlaps the one before it, so that all have the largest size that fits.
  const int64_t size = std::min<int64_t>(std::bit_floor<uint64_t>(bytes), target_.vector_bytes());
  IrType type = size <= 8 ? integer_type(static_cast<int>(size) * 8)
                          : integer_type(32, static_cast<int>(size) / 4);
  for (int64_t due = 0; due < bytes; due += size) {
    const int64_t at = std::min(due, bytes - size);
    store(load(type, offset(from, at)), offset(to, at));
  }
}

void Ir::prefetch(IrValue pointer, Cache nearest) const {
  // A read, of data.
  intrinsic("llvm.prefetch",
            {pointer, constant(DType::i32, 0), constant(DType::i32, static_cast<int>(nearest)),
             constant(DType::i32, 1)});
}

Ir::Variable Ir::variable(IrValue initial, const char* name) const {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(builder());
  LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(function_);
  LLVMPositionBuilder(builder(), entry, LLVMGetFirstInstruction(entry));
  const Variable made = {LLVMBuildAlloca(builder(), LLVMTypeOf(initial), name),
                         LLVMTypeOf(initial)};
  LLVMPositionBuilderAtEnd(builder(), here);
  set(made, initial);
  return made;
}

void Ir::add_to(Variable variable, IrValue amount) const {
  IrValue value = get(variable);
  set(variable, variable.type == pointer_type() ? offset(value, amount) : add(value, amount));
}

LLVMBasicBlockRef Ir::new_block(const char* name) const {
  return LLVMAppendBasicBlockInContext(context(), function_, name);
}

IrValue Ir::metadata(std::vector<LLVMMetadataRef> items) const {
  return LLVMMetadataAsValue(context(),
                             LLVMMDNodeInContext2(context(), items.data(), items.size()));
}

void Ir::set_metadata(IrValue instruction, std::string_view kind, IrValue node) const {
  LLVMSetMetadata(instruction, LLVMGetMDKindIDInContext(context(), kind.data(), kind.size()), node);
}

void Ir::when(IrValue condition, const Body& then, const Body& otherwise,
              Likelihood likelihood) const {
  LLVMBasicBlockRef arms[] = {new_block("then"), new_block("else")};
  IrValue branch = LLVMBuildCondBr(builder(), condition, arms[0], arms[1]);
  if (likelihood != Likelihood::even) {
    const std::string_view weights = "branch_weights";
    const auto weight = [&](Likelihood heavy) {
      return LLVMValueAsMetadata(constant(DType::i32, likelihood == heavy ? 1000 : 1));
    };
    set_metadata(branch, "prof",
                 metadata({LLVMMDStringInContext2(context(), weights.data(), weights.size()),
                           weight(Likelihood::usual), weight(Likelihood::rare)}));
  }
  for (int arm = 0; arm < 2; ++arm) {
    LLVMPositionBuilderAtEnd(builder(), arms[arm]);
    if (const Body& body = arm == 0 ? then : otherwise) body();
    arms[arm] = LLVMGetInsertBlock(builder());
  }
  LLVMBasicBlockRef after = new_block("after");
  for (LLVMBasicBlockRef last : arms) {
    LLVMPositionBuilderAtEnd(builder(), last);
    LLVMBuildBr(builder(), after);
  }
  LLVMPositionBuilderAtEnd(builder(), after);
}

void Ir::repeat(const char* name, const std::function<IrValue()>& body) const {
  LLVMBasicBlockRef top = new_block(name);
  LLVMBuildBr(builder(), top);
  LLVMPositionBuilderAtEnd(builder(), top);
  IrValue again = body();
  LLVMBasicBlockRef after = new_block((std::string(name) + ".end").c_str());
  LLVMBuildCondBr(builder(), again, top, after);
  LLVMPositionBuilderAtEnd(builder(), after);
}

// Debug locations, whose lines stand for origins.
void Ir::begin_line_table(const std::string& name) {
  const std::string_view flag = "Debug Info Version";
  LLVMAddModuleFlag(
      module_, LLVMModuleFlagBehaviorWarning, flag.data(), flag.size(),
      LLVMValueAsMetadata(LLVMConstInt(integer_type(32), LLVMDebugMetadataVersion(), 0)));
  const std::unique_ptr<LLVMOpaqueDIBuilder, void (*)(LLVMDIBuilderRef)> debug(
      LLVMCreateDIBuilder(module_), LLVMDisposeDIBuilder);
  LLVMMetadataRef file = LLVMDIBuilderCreateFile(debug.get(), name.data(), name.size(), "", 0);
  LLVMDIBuilderCreateCompileUnit(debug.get(), LLVMDWARFSourceLanguageC, file, "", 0, 1, "", 0, 0,
                                 "", 0, LLVMDWARFEmissionLineTablesOnly, 0, 0, 0, "", 0, "", 0);
  LLVMMetadataRef type =
      LLVMDIBuilderCreateSubroutineType(debug.get(), file, nullptr, 0, LLVMDIFlagZero);
  debug_scope_ = LLVMDIBuilderCreateFunction(debug.get(), file, name.data(), name.size(), "", 0,
                                             file, 1, type, 0, 1, 1, LLVMDIFlagZero, 1);
  LLVMSetSubprogram(function_, debug_scope_);
  LLVMDIBuilderFinalize(debug.get());
}

void Ir::locate() const {
  const int line = OriginRecorder::current()->origin + kFirstOriginLine;
  LLVMSetCurrentDebugLocation2(
      builder_.get(), LLVMDIBuilderCreateDebugLocation(context(), line, 0, debug_scope_, nullptr));
}

}  // namespace tiledag::detail
