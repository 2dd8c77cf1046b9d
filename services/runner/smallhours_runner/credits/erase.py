"""Erases a user from the ledger: every amount stays, under the pseudonym, and the text goes."""

from smallhours.service.db import Database
from smallhours_runner.credits import accounts, holds

_BATCH = 2000


async def forget(db: Database, user_id: str, pseudonym: str) -> bool:
    """Erases a batch. True when nothing is left."""
    async with db.transaction() as conn:
        await holds.release_user(conn, user_id)
        account = await accounts.lock(conn, user_id)
        if account.free != account.balance:
            return False
        moved = await conn.fetch(
            f"""UPDATE runner.ledger
                SET user_id = $2, erased = true, labels = '{{}}', reason = '', reference = ''
                WHERE id = ANY (ARRAY(SELECT id FROM runner.ledger WHERE user_id = $1
                                      LIMIT {_BATCH}))
                RETURNING true""",
            user_id,
            pseudonym,
        )
        if len(moved) == _BATCH:
            return False
        await conn.execute(
            """WITH closed AS (DELETE FROM runner.accounts WHERE user_id = $1 RETURNING *)
               INSERT INTO runner.accounts AS kept (user_id, subscription_micros, purchased_micros)
               SELECT $2, subscription_micros, purchased_micros FROM closed
               ON CONFLICT (user_id) DO UPDATE
               SET subscription_micros = kept.subscription_micros + excluded.subscription_micros,
                   purchased_micros = kept.purchased_micros + excluded.purchased_micros""",
            user_id,
            pseudonym,
        )
    return True
