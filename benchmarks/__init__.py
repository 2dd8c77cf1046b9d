"""Smallhours and its peers, timed side by side on one PostgreSQL."""
