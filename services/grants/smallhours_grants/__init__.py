"""Grants: API keys, and the narrow credential of an unattended run."""
