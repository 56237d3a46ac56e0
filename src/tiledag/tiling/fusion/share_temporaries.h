#pragma once

// Lets temporaries take turns with their memory. For a chain of four steps:
//
//   x -> t0 -> t1 -> t2 -> y    becomes    x -> t0 -> t1 -> t0 -> y

#include <tiledag/tiling/fusion/fusion.h>

namespace tiledag::detail {

/// Renumbers the temporaries, so that each takes the memory of one that no later step uses. Only
/// those of the same size share, which stays true when an exported function is given other sizes.
/// They are renamed too, so steps that repeat have the same code.
void share_temporaries(Partition& partition);

}  // namespace tiledag::detail
