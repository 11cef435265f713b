"""Language models: the client of vLLM, llama.cpp, Ollama and other servers.

A call goes connect -> server -> sampler -> wire -> endpoint, and its reply comes back through
reader and transcript. providers and probes find the profile that the sampler goes by.
"""
