#pragma once

// All that tiledag offers. Names in tiledag::detail are not part of it.

#include <tiledag/dag/error.h>
#include <tiledag/dag/graph.h>
#include <tiledag/dag/value.h>
#include <tiledag/runtime/kernel.h>
#include <tiledag/runtime/tensor.h>
