"""GPUs, drivers and which code runs on which."""
