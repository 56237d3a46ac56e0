"""What a fused function reads beside its arguments: finding it, watching it, standing in for it."""
