"""nvidia-smi, which only --smi runs."""
