"""The virtual GPU: stand-ins for NVIDIA's libraries, and the server that answers them.

It knows CUDA and nothing of vLLM.
"""
