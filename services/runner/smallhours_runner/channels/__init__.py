"""Conversations: their members, messages, workspaces and what agents remember in them."""
