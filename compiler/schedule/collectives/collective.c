#include "compiler/schedule/collectives/collective.h"

#include "base/key.h"
#include "compiler/plan/kernel.h"
#include "compiler/schedule/collectives/symmetry.h"

static int find_root(int *group_of, int device) {
  while (group_of[device] != device) device = group_of[device] = group_of[group_of[device]];
  return device;
}

// Devices share a rendezvous if a group or a chain of pairs joins them.
static const int *find_rendezvous(Arena *arena, const Groups *groups) {
  int *group_of = ARENA_ARRAY(arena, int, groups->device_count);
  for (int i = 0; i < groups->device_count; i++) group_of[i] = i;
  for (int i = 0; i < groups->member_count; i++) {
    if (groups->members[i] < 0) continue;
    int first = find_root(group_of, (int)groups->members[i - i % groups->size]);
    int own = find_root(group_of, (int)groups->members[i]);
    group_of[MAX(first, own)] = MIN(first, own);
  }
  for (int i = 0; i < groups->device_count; i++) group_of[i] = find_root(group_of, i);
  return group_of;
}

static CollectiveKind kind_of(const Op *op) {
  switch (op->kind) {
    case OP_ALL_REDUCE: return COLLECTIVE_ALL_REDUCE;
    case OP_ALL_GATHER: return COLLECTIVE_ALL_GATHER;
    case OP_REDUCE_SCATTER: return COLLECTIVE_REDUCE_SCATTER;
    case OP_ALL_TO_ALL: return COLLECTIVE_ALL_TO_ALL;
    case OP_COLLECTIVE_PERMUTE: return COLLECTIVE_PERMUTE;
    default: return COLLECTIVE_BROADCAST;
  }
}

// For each device, the size of its group. A device in none counts with the full groups.
static const int32_t *find_sizes(const Groups *groups, const int *group_of) {
  int32_t *counts = ARENA_ARRAY(groups->arena, int32_t, groups->device_count);
  int32_t *sizes = ARENA_ARRAY(groups->arena, int32_t, groups->device_count);
  for (int i = 0; i < groups->member_count; i++) {
    if (groups->members[i] >= 0) counts[group_of[groups->members[i]]]++;
  }
  for (int i = 0; i < groups->device_count; i++) {
    sizes[i] = counts[group_of[i]] ? counts[group_of[i]] : groups->size;
  }
  return sizes;
}

// An exchange stages every member's copy in VMEM. `*room` is what is left of that.
static bool try_exchange(const Groups *groups, OperandPack *pack, int64_t *room) {
  int element_bytes = dtype_bytes(pack->type);
  if (pack->columns * element_bytes > MOST_EXCHANGED_BYTES ||
      !strategy_for_exchange(groups, pack->columns, element_bytes, &pack->strategy))
    return false;
  int64_t left = *room;
  for (int i = 0; i < pack->strategy.grid.rank; i++)
    left -= (int64_t)(pack->strategy.grid.dims[i].size + 1) * MOST_EXCHANGED_BYTES;
  if (left < (int64_t)MOST_EXCHANGED_BYTES * (MOST_COMBINED_ARRIVALS + 1) * MAX_GRID_RANK)
    return false;  // The kernels that combine need room for their tiles.
  *room = left;
  return true;
}

// No member's position matters to an all_reduce, so it uses the order that suits the torus.
static void choose_all_reduce(const Groups *given, OperandPack *pack, int64_t *room) {
  Groups groups = groups_sorted(given);
  pack->exchanges = try_exchange(&groups, pack, room);
  if (pack->exchanges) return;
  pack->shard = ceil_div(pack->columns, groups.size);
  pack->width = pack->shard * groups.size;
  pack->strategy = strategy_choose(&groups, pack->shard, dtype_bytes(pack->type), true);
  pack->strategy.estimated_us *= 2;  // The phases run backwards and then forwards.
}

static OperandPack pack_operands(const Step *step, const Groups *groups, int first, int64_t *room) {
  OpKind kind = step->op->kind;
  OperandPack pack = {step->inputs.items[first]->shape.dtype, first,
                      .input_rows = kind == OP_REDUCE_SCATTER ? groups->size : 1,
                      .output_rows = kind == OP_ALL_GATHER ? groups->size : 1};
  for (int i = first; i < step->inputs.count; i++) {
    if (step->inputs.items[i]->shape.dtype != pack.type) continue;
    pack.operand_count++;
    pack.columns += shape_elements(&step->inputs.items[i]->shape) / pack.input_rows;
  }
  pack.shard = pack.width = pack.columns;
  if (kind == OP_ALL_REDUCE) {
    choose_all_reduce(groups, &pack, room);
  } else {
    pack.strategy =
        strategy_choose(groups, pack.shard, dtype_bytes(pack.type), kind != OP_ALL_GATHER);
  }
  pack.is_copied = pack.operand_count > 1 || pack.width > pack.columns;
  return pack;
}

static bool is_transposed(const Plan *plan, const Tensor *tensor) {
  Layout layout = storage_layout(plan, tensor->storage);
  return tensor->shape.rank > 1 && layout.lane_dim != tensor->shape.rank - 1;
}

static bool spans_slices(const Groups *groups) {
  for (int i = 0; groups->target->slice_count > 1 && i < groups->member_count; i++) {
    const Point *first = &groups->points[groups->members[i - i % groups->size]];
    if (groups->points[groups->members[i]].coords[AXIS_SLICES] != first->coords[AXIS_SLICES])
      return true;
  }
  return false;
}

static void add_body(Plan *plan, const Step *step, const Groups *groups,
                     CollectiveSchedule *schedule) {
  const Chip *chip = plan->chip;
  CollectiveBody body = {.groups = *groups};
  CollectiveKind kind = schedule->kind;
  bool has_phases =
      groups->size > 1 && (kind == COLLECTIVE_ALL_REDUCE || kind == COLLECTIVE_ALL_GATHER ||
                           kind == COLLECTIVE_REDUCE_SCATTER);
  const Target *target = groups->target;
  bool crosses_slices = spans_slices(groups);
  double us = crosses_slices ? target_dcn_latency_us(target) : 0;  // Of the barrier.
  if (!has_phases) {
    double gbps = crosses_slices ? target_dcn_gbps(target) : chip->link_gbps;
    us = 2 * us + chip->hop_latency_us + (double)schedule->bytes / gbps / 1e3;
  }
  body.symmetric_axes = has_phases ? axes_below(SYMMETRY_BITS) : groups_symmetric_axes(groups);
  if (kind == COLLECTIVE_ALL_TO_ALL && !crosses_slices)
    body.symmetric_axes |= all_to_all_symmetric_axes(groups, schedule->rendezvous_of);
  bool is_packed[DTYPE_COUNT] = {0};
  int64_t room = plan->vmem.collective_bytes;
  for (int i = 0; has_phases && i < step->inputs.count; i++) {
    if (is_packed[step->inputs.items[i]->shape.dtype]) continue;
    OperandPack pack = pack_operands(step, groups, i, &room);
    // Members send runs of a flat buffer, which would be scattered all over a transposed layout.
    pack.is_copied |= kind == COLLECTIVE_ALL_REDUCE && !pack.exchanges &&
                      is_transposed(plan, step->inputs.items[i]);
    is_packed[pack.type] = true;
    body.symmetric_axes &= strategy_symmetric_axes(groups, &pack.strategy);
    us += pack.strategy.estimated_us;
    VEC_PUSH(plan->arena, &body.packs, pack);
  }
  schedule->estimated_us = MAX(schedule->estimated_us, chip->barrier_us + us);
  VEC_PUSH(plan->arena, &schedule->bodies, body);
}

// Groups that are padded with -1 differ in size, and each size gets a body of its own.
static void add_ragged_bodies(Plan *plan, const Step *step, const Groups *groups,
                              CollectiveSchedule *schedule) {
  schedule->size_of = find_sizes(groups, schedule->rendezvous_of);
  int64_t *members = ARENA_ARRAY(plan->arena, int64_t, groups->member_count);
  for (int size = 1; size <= groups->size; size++) {
    Groups part = *groups;
    part.members = members;
    part.size = size;
    for (int i = 0; i < groups->member_count; i++) {
      int64_t device = groups->members[i];
      if (device >= 0 && schedule->size_of[device] == size) *members++ = device;
    }
    part.member_count = (int)(members - part.members);
    if (part.member_count || (size == groups->size && schedule->kind != COLLECTIVE_ALL_REDUCE))
      add_body(plan, step, &part, schedule);
  }
}

static CollectiveSchedule *create_schedule(Plan *plan, const Step *step, Ints members, int size) {
  CollectiveSchedule *schedule = ARENA_NEW(plan->arena, CollectiveSchedule);
  schedule->kind = kind_of(step->op);
  Groups groups = groups_make(plan, members, size);
  schedule->rendezvous_of = find_rendezvous(plan->arena, &groups);
  for (int i = 0; i < step->inputs.count; i++)
    schedule->bytes += shape_bytes(&step->inputs.items[i]->shape);
  bool is_ragged = ints_find((Ints){groups.members, groups.member_count}, -1) >= 0;
  (is_ragged ? add_ragged_bodies : add_body)(plan, step, &groups, schedule);
  return schedule;
}

// Every layer of a model has the same collectives, so equal ones share a schedule.
const CollectiveSchedule *schedule_collective(Plan *plan, const Step *step) {
  const AttrList *attrs = &step->op->attrs;
  bool has_pairs = step->op->kind == OP_COLLECTIVE_PERMUTE;
  Ints members = attr_ints(attrs, has_pairs ? "source_target_pairs" : "replica_groups");
  int size = has_pairs ? 2 : (int)attr_int(attrs, "group_size", 1);
  void **by_operands = table_slot(plan->arena, &plan->collective_schedules, members.items,
                                  (size_t)members.count * sizeof *members.items);
  if (!*by_operands) *by_operands = ARENA_NEW(plan->arena, Table);
  WordKey key = {0};
  KEY_ADD(plan->arena, &key, step->op->kind, size);
  for (int i = 0; i < step->inputs.count; i++) {
    const Tensor *input = step->inputs.items[i];
    KEY_ADD(plan->arena, &key, shape_elements(&input->shape), input->shape.dtype,
            is_transposed(plan, input));
  }
  void **schedule = key_slot(plan->arena, *by_operands, &key);
  if (!*schedule) *schedule = create_schedule(plan, step, members, size);
  return *schedule;
}
