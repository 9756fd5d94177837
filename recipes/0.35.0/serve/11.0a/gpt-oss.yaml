# gpt-oss with MXFP4 experts.
moe-backend: marlin
# It handles attention sinks on every GPU, and needs neither nvcc nor a download.
attention-backend: TRITON_ATTN
reasoning-parser: openai_gptoss
enable-auto-tool-choice: true
tool-call-parser: openai
# The GPU shares the machine's memory: leave the rest to Linux, its page cache and compilers.
gpu-memory-utilization: 0.7
