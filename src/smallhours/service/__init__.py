"""What the three services share: serving, credentials, the database, paging and telemetry."""
