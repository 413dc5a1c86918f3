// compiler/emit/collectives/repeats.h: every layer of a model has the same collectives, and each
// has hundreds of instructions. So one that repeats an earlier one copies its code.
#pragma once
#include "compiler/emit/emitter.h"

// Emits what `emit_afresh` would. That function may depend only on the step's schedule, combiner
// and operands, and on the emitter's open scope.
void emit_or_repeat(Emitter *emitter, const Step *step,
                    void (*emit_afresh)(Emitter *emitter, const Step *step));
