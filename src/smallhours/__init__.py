"""Smallhours runs AI agents when nobody is there."""
