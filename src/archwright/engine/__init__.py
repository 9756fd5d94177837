"""What vLLM is told: its arguments, a model's files and facts, and the settings that follow."""
