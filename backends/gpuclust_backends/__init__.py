"""How gpuclust runs fast: array modules and fused primitives, one set per device."""
