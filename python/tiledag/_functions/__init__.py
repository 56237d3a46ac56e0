"""What users call: operators, fused functions, backward passes and loaded graphs."""
