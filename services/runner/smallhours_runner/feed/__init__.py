"""The feed of the whole deployment, and the webhooks that it drives."""
