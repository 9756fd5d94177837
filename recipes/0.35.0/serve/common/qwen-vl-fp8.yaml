# Qwen3-VL and Qwen3-VL-MoE in block FP8.
attention-backend: FLASH_ATTN
attention-config:
  flash_attn_version: 2
mm-encoder-attn-backend: FLASH_ATTN
linear-backend: deep_gemm
moe-backend: deep_gemm
enable-auto-tool-choice: true
tool-call-parser: hermes
# The full 262,144 tokens may not fit beside the weights; take the most that does.
max-model-len: auto
