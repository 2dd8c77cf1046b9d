"""The runner: executes durable agent runs and bills them."""
