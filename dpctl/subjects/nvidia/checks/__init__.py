"""The checks of NVIDIA's toolkit, fabric and operator."""
