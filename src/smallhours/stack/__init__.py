"""The stack on one machine: a private PostgreSQL, the three services and their secrets."""
