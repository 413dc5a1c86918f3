// sim/kernels/jit/x86.h: encodes the x86-64 instructions that compiled maps use.
#pragma once
#include <stdbool.h>
#include <stdint.h>

typedef enum { RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8, R9, R10, R11, R12, R13, R14, R15 } Gpr;

// A vector opcode holds the fields of its VEX prefix above its own byte.
enum {
  VEX_0F = 1 << 8,
  VEX_66_0F = 1 << 12 | 1 << 8,
  VEX_66_0F38 = 1 << 12 | 2 << 8,
  VEX_66_0F3A = 1 << 12 | 3 << 8,
  VEX_F3_0F = 2 << 12 | 1 << 8,
  VEX_W1 = 1 << 16,
};

typedef enum {
  VMOVUPS = VEX_0F | 0x10,
  VMOVUPS_STORE = VEX_0F | 0x11,
  VSQRTPS = VEX_0F | 0x51,
  VADDPS = VEX_0F | 0x58,
  VMULPS = VEX_0F | 0x59,
  VCVTDQ2PS = VEX_0F | 0x5b,
  VSUBPS = VEX_0F | 0x5c,
  VMINPS = VEX_0F | 0x5d,
  VDIVPS = VEX_0F | 0x5e,
  VMAXPS = VEX_0F | 0x5f,
  VCMPPS = VEX_0F | 0xc2,
  VSHUFPS = VEX_0F | 0xc6,
  VMOVSHDUP = VEX_F3_0F | 0x16,
  VCVTTPS2DQ = VEX_F3_0F | 0x5b,
  VPCMPGTD = VEX_66_0F | 0x66,
  VPACKUSWB = VEX_66_0F | 0x67,
  VMOVD = VEX_66_0F | 0x6e,
  VMOVQ = VEX_66_0F | VEX_W1 | 0x6e,
  VPSHIFTD = VEX_66_0F | 0x72,  // By an immediate. A ShiftKind takes the place of its register.
  VPCMPEQD = VEX_66_0F | 0x76,
  VMOVD_STORE = VEX_66_0F | 0x7e,
  VPINSRW = VEX_66_0F | 0xc4,
  VMOVQ_STORE = VEX_66_0F | 0xd6,
  VPAND = VEX_66_0F | 0xdb,
  VPOR = VEX_66_0F | 0xeb,
  VPXOR = VEX_66_0F | 0xef,
  VPMULUDQ = VEX_66_0F | 0xf4,
  VPSUBD = VEX_66_0F | 0xfa,
  VPADDD = VEX_66_0F | 0xfe,
  VPSIGND = VEX_66_0F38 | 0x0a,
  VPABSD = VEX_66_0F38 | 0x1e,
  VPACKUSDW = VEX_66_0F38 | 0x2b,
  VPMOVZXBD = VEX_66_0F38 | 0x31,
  VPMOVZXWD = VEX_66_0F38 | 0x33,
  VPMINSD = VEX_66_0F38 | 0x39,
  VPMINUD = VEX_66_0F38 | 0x3b,
  VPMAXSD = VEX_66_0F38 | 0x3d,
  VPMAXUD = VEX_66_0F38 | 0x3f,
  VPMULLD = VEX_66_0F38 | 0x40,
  VPSRLVD = VEX_66_0F38 | 0x45,
  VPSRAVD = VEX_66_0F38 | 0x46,
  VPSLLVD = VEX_66_0F38 | 0x47,
  VPBROADCASTD = VEX_66_0F38 | 0x58,
  VFMADD213PS = VEX_66_0F38 | 0xa8,
  VFMADD231PS = VEX_66_0F38 | 0xb8,
  VPERMQ = VEX_66_0F3A | VEX_W1 | 0x00,
  VPBLENDD = VEX_66_0F3A | 0x02,
  VPEXTRB = VEX_66_0F3A | 0x14,
  VPEXTRW = VEX_66_0F3A | 0x15,
  VPEXTRD = VEX_66_0F3A | 0x16,
  VPINSRB = VEX_66_0F3A | 0x20,
  VPINSRD = VEX_66_0F3A | 0x22,
  VINSERTI128 = VEX_66_0F3A | 0x38,
  VEXTRACTI128 = VEX_66_0F3A | 0x39,
  VBLENDVPS = VEX_66_0F3A | 0x4a,
} VectorOpcode;

typedef enum { SHIFT_RIGHT = 2, SHIFT_RIGHT_SIGNED = 4, SHIFT_LEFT = 6 } ShiftKind;
typedef enum { FLOAT_EQ, FLOAT_LT, FLOAT_LE, FLOAT_UNORDERED, FLOAT_NE } FloatPredicate;

// On 64 bits. The result goes to the register, except that X86_ADD_TO writes the other operand.
typedef enum {
  X86_ADD_TO = 0x01,
  X86_ADD = 0x03,
  X86_XOR = 0x33,
  X86_CMP = 0x3b,
  X86_IMUL = 0x69,  // A 32-bit factor follows.
  X86_MOV = 0x8b,
} IntegerOpcode;

typedef enum { X86_ADD_CONSTANT = 0, X86_AND_CONSTANT = 4, X86_SUB_CONSTANT = 5 } ConstantOpcode;
typedef enum { IF_ZERO = 0x4, IF_NOT_GREATER = 0xe, IF_GREATER = 0xf } X86Condition;

// A register, or the memory at base + index * scale + displacement.
typedef struct {
  bool is_memory;
  int base;
  int index;
  int scale;  // 0 for no index.
  int32_t displacement;
} X86Operand;

static inline X86Operand x86_register(int number) { return (X86Operand){.base = number}; }

static inline X86Operand x86_memory(Gpr base, int32_t displacement) {
  return (X86Operand){true, base, .displacement = displacement};
}

// Bytes past the capacity are counted but not written.
typedef struct {
  unsigned char *bytes;
  int count;
  int capacity;
} X86Code;

// Appends the low bytes of a value.
void x86_immediate(X86Code *code, uint64_t value, int bytes);

// On 256 bits if `is_wide`, and otherwise on 128. `second` is 0 where there is no such operand.
void x86_vector(X86Code *code, VectorOpcode opcode, bool is_wide, int reg, int second,
                X86Operand operand);

void x86_integer(X86Code *code, IntegerOpcode opcode, Gpr reg, X86Operand operand);
void x86_with_constant(X86Code *code, ConstantOpcode opcode, Gpr reg, int32_t constant);
void x86_set(X86Code *code, Gpr reg, uint64_t constant);
void x86_test(X86Code *code, Gpr reg, int32_t mask);
void x86_push(X86Code *code, Gpr reg);
void x86_pop(X86Code *code, Gpr reg);
void x86_zero_upper_halves(X86Code *code);
void x86_return(X86Code *code);

void x86_jump_always(X86Code *code, int target);

// Returns the jump's end. x86_land makes a jump with that end go to the next instruction instead.
int x86_jump(X86Code *code, X86Condition condition, int target);
void x86_land(X86Code *code, int jump_end);
