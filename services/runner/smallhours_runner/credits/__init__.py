"""Two pools of credit for each user: the ledger, holds and prices."""
