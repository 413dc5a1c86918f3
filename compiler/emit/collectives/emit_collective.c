#include "compiler/emit/collectives/emit_collective.h"

#include "compiler/emit/collectives/kinds.h"
#include "compiler/emit/collectives/repeats.h"

static void emit_body(Emitter *emitter, const Step *step, const CollectiveBody *body) {
  if (body->packs.count) {
    emit_packs(emitter, step, body);
  } else if (step->collective->kind == COLLECTIVE_ALL_TO_ALL) {
    emit_all_to_all(emitter, step, &body->groups);
  } else if (step->collective->kind == COLLECTIVE_PERMUTE) {
    emit_permute(emitter, step, &body->groups);
  } else {
    // A reduction or gather over one member is a broadcast too.
    emit_broadcast(emitter, step, &body->groups);
  }
}

static void emit_ragged_bodies(Emitter *emitter, const Step *step) {
  const CollectiveSchedule *schedule = step->collective;
  Scalar own_size = move_look_up(emitter, schedule->size_of, program_device_count(emitter->program),
                                 own_device(emitter));
  for (int i = 0; i < schedule->bodies.count; i++) {
    const CollectiveBody *body = &schedule->bodies.items[i];
    int other = EMIT(emitter, ISA_BNE, own_size, scalar_constant(body->groups.size));
    emit_body(emitter, step, body);
    emit_land(emitter, other);
  }
}

static void emit_bodies(Emitter *emitter, const Step *step) {
  if (step->collective->size_of) {
    emit_ragged_bodies(emitter, step);
  } else {
    emit_body(emitter, step, &step->collective->bodies.items[0]);
  }
}

void emit_collective(Emitter *emitter, const Step *step) {
  const CollectiveSchedule *schedule = step->collective;
  Program *program = emitter->program;
  Collective collective = {
      .kind = schedule->kind,
      .bytes = schedule->bytes,
      .group_of =
          ARENA_COPY(program->arena, int, schedule->rendezvous_of, program_device_count(program)),
      .symmetric_axes = schedule->size_of ? 0 : (int)schedule->bodies.items[0].symmetric_axes};
  Scalar number = scalar_constant(program->collectives.count);
  VEC_PUSH(program->arena, &program->collectives, collective);

  EMIT(emitter, ISA_COLLECTIVE_BEGIN, number);
  emit_or_repeat(emitter, step, emit_bodies);
  EMIT(emitter, ISA_COLLECTIVE_END, number);
}
