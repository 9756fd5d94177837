# Any other model.
# The GPU shares the machine's memory: leave the rest to Linux, its page cache and compilers.
gpu-memory-utilization: 0.7
