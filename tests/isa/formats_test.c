// Assembly and ELF files: what goes in comes out, and what is damaged is refused.
#include <elf.h>

#include "base/file.h"
#include "base/util.h"
#include "isa/asm/assembly.h"
#include "isa/elf.h"
#include "isa/verify.h"
#include "tests/support/checks.h"

TestSuite(formats, .timeout = 60);

static const char *const kSamples[] = {"tests/compat/program-v1.s", "tests/compat/program-v3.s",
                                       "tests/isa/later_instructions.s"};

static Program *assemble_file(const char *path) {
  Text text = {0};
  Program *program = NULL;
  ASSERT_OK(file_read(path, &text));
  cr_assert(assembly_has_magic(text.data, text.size));
  ASSERT_OK(assembly_to_program("sample.s", text.data, text.size, &program));
  text_free(&text);
  return program;
}

static Program *assemble_sample(void) { return assemble_file(kSamples[0]); }

// Consumes the program.
static Text to_elf(Program *program) {
  Text bytes = {0};
  ASSERT_OK(elf_from_program(program, &bytes));
  program_destroy(program);
  return bytes;
}

static void expect_same_bytes(Text *a, Text *b) {
  cr_expect(a->size == b->size && memcmp(a->data, b->data, a->size) == 0);
  text_free(a);
  text_free(b);
}

static void expect_sample(const Program *program) {
  cr_expect_str_eq(program->target, "v4-8");
  cr_expect(program->partitions == 2 && program->device_ids[0] == 1);
  cr_expect_str_eq(program->sites.items[0].file, "modèle.py");
  cr_expect_str_eq(program->sites.items[0].scope, "net/\"first\"");
  cr_expect_str_eq(program->warnings.items[0].message, "one\nwarning");
  cr_expect_eq(program->micro_programs.items[0].steps[1].immediate, 0x40000000);
  cr_expect_eq(program->micro_programs.items[0].steps[4].immediate, 8 << 8 | 23);
  const Routine *main = &program->routines.items[0];
  cr_expect_arr_eq(main->buffers.items[4].constant,
                   ((uint32_t[]){0x3fc00000, 0x80000000, 0x3a83126f, 0x7fc00001}), 16);
  cr_expect_eq(main->buffers.items[1].address, 4096);
  cr_expect(main->parameters.items[0].donated && main->parameters.items[0].placement.tiles[0] == 2);
  const Instruction *dma = &main->code.items[12];
  cr_expect(dma->opcode == ISA_DMA && dma->rank == 2 && dma->extents[1].constant == 128);
  cr_expect(dma->operands[0].slot.reg == 3 && dma->operands[0].flags == OPERAND_FRESH &&
            dma->operands[0].strides[0] == 128);
  cr_expect_eq(main->code.items[10].arguments[3].constant, 18);
  cr_expect_str_eq(program->routines.items[1].name, "sum on the host");
}

Test(formats, the_samples_have_every_instruction) {
  bool used[256] = {0};
  for (size_t sample = 0; sample < COUNT_OF(kSamples); sample++) {
    Program *program = assemble_file(kSamples[sample]);
    for (int i = 0; i < program->routines.count; i++)
      for (int j = 0; j < program->routines.items[i].code.count; j++)
        used[program->routines.items[i].code.items[j].opcode] = true;
    program_destroy(program);
  }
  for (int code = 0; code < 256; code++)
    cr_expect(used[code] || !isa_table[code].mnemonic, "%s", isa_table[code].mnemonic);
}

Test(formats, disassembly_assembles_to_the_same_executable) {
  for (size_t sample = 0; sample < COUNT_OF(kSamples); sample++) {
    Program *program = NULL, *again = NULL;
    Text first = to_elf(assemble_file(kSamples[sample])), text = {0};
    ASSERT_OK(elf_to_program("x.elf", first.data, first.size, &program));
    ASSERT_OK(assembly_from_program(program, &text));
    ASSERT_OK(assembly_to_program("other.s", text.data, text.size, &again));
    Text second = to_elf(again);
    expect_same_bytes(&first, &second);
    program_destroy(program);
    text_free(&text);
  }
}

Test(formats, an_executable_loads_as_it_was_saved) {
  Text first = to_elf(assemble_sample());
  cr_expect(elf_has_magic(first.data, first.size));
  Program *program = NULL;
  ASSERT_OK(elf_to_program("x.elf", first.data, first.size, &program));
  expect_sample(program);
  Text second = to_elf(program);
  expect_same_bytes(&first, &second);
}

Test(formats, any_changed_byte_or_cut_is_refused) {
  Text bytes = to_elf(assemble_sample());
  Program *program = NULL;
  for (size_t i = 0; i < bytes.size; i++) {
    bytes.data[i] ^= 0x10;
    EXPECT_ERROR(elf_to_program("x.elf", bytes.data, bytes.size, &program), "x.elf: ");
    bytes.data[i] ^= 0x10;
    if (i >= SELFMAG) EXPECT_ERROR(elf_to_program("x.elf", bytes.data, i, &program), "cut short");
  }
  text_free(&bytes);
}

Test(formats, newer_and_foreign_executables_are_refused_by_name) {
  Text bytes = to_elf(assemble_sample());
  Program *program = NULL;
  char *version = (char *)memmem(bytes.data, bytes.size, "1UPTtpusim", 10) + 12;
  *version = 9;
  EXPECT_ERROR(elf_to_program("x.elf", bytes.data, bytes.size, &program), "format version 9");
  bytes.data[offsetof(Elf64_Ehdr, e_machine)] = EM_X86_64;
  EXPECT_ERROR(elf_to_program("x.elf", bytes.data, bytes.size, &program), "another machine");
  text_free(&bytes);
}

Test(formats, a_patched_executable_is_still_verified) {
  Program *program = assemble_sample();
  program->routines.items[0].code.items[12].operands[1].offset = (Scalar){0, 513};
  Text bytes = to_elf(program);
  ASSERT_OK(elf_stamp_checksum(bytes.data, bytes.size));
  EXPECT_ERROR(elf_to_program("x.elf", bytes.data, bytes.size, &program),
               "instruction 12 `dma 3, b6{r3}(128, 1)!fresh <- b3[513](128, 1) over [4, 128]`: "
               "operand 1: it reaches element 1024 of f32[8,128]");
  text_free(&bytes);
}

Test(formats, unknown_flags_are_refused) {
  for (int on_operand = 0; on_operand < 2; on_operand++) {
    Program *program = assemble_sample();
    Instruction *instruction = program->routines.items[0].code.items;
    while (!instruction->output_count) instruction++;
    *(on_operand ? &((Operand *)instruction->operands)->flags : &instruction->flags) = -1;
    EXPECT_ERROR(verify_program(program), "flag");
    program_destroy(program);
  }
}
