"""What only NVIDIA has: its container toolkit, its fabric and its operator."""
