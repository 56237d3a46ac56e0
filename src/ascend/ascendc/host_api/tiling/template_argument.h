#pragma once

// Operator files include this for their tiling keys, which tiledag does not need.
