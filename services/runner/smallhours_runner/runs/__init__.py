"""Runs: admission, the queue, leases, the stored stream, and committing results."""
