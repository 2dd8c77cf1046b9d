"""The settings that only grants reads."""

from smallhours.settings import Setting, key_ring

GRANT_KEYS = Setting(
    "SMALLHOURS_GRANT_KEYS",
    key_ring,
    None,
    "The keys of grants: base64url, comma-separated, at least 32 bytes each. The first signs.",
)
