#pragma once

// Loops over a run of elements whose length, at least 1, is known only at run time.

#include <functional>

#include <tiledag/codegen/cpu/ir.h>

namespace tiledag::detail {

/// Runs `body` at 0, step, 2 * step ... below `length`. The last step may reach past it.
void step_past(const Ir& ir, const char* name, IrValue length, int step,
               const std::function<void(IrValue at)>& body);

/// Covers a run exactly: with `lanes` lanes, a power of two, and what is left with one. If
/// `may_overlap`, the last vector goes back over the one before it, and leaves nothing.
void cover_run(const Ir& ir, IrValue length, int lanes, bool may_overlap,
               const std::function<void(IrValue at, int lanes)>& body);

}  // namespace tiledag::detail
