# Qwen-VL in any other quantization, which decides the linear and expert kernels.
attention-backend: FLASH_ATTN
attention-config:
  flash_attn_version: 2
mm-encoder-attn-backend: FLASH_ATTN
enable-auto-tool-choice: true
tool-call-parser: hermes
# The full 262,144 tokens may not fit beside the weights; take the most that does.
max-model-len: auto
# The GPU shares the machine's memory: leave the rest to Linux, its page cache and compilers.
gpu-memory-utilization: 0.7
