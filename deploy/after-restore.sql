-- Keeps a restored backup from repeating what happened after it was taken. See docs/operations.md.
-- Run it on each database before any service starts. `stopped` is when the lost deployment ended:
--   psql "$SMALLHOURS_DATABASE_URL" -v stopped='2027-01-02 03:00Z' -f deploy/after-restore.sql
\set ON_ERROR_STOP on
BEGIN;
SELECT :'stopped'::timestamptz AS stopped,
       to_regnamespace('scheduler') IS NOT NULL AS has_scheduler,
       to_regnamespace('runner') IS NOT NULL AS has_runner,
       -- Larger than any number that the lost deployment gave out, and exact in JavaScript.
       (date_part('epoch', now()) * 1e6)::bigint AS unused \gset

\if :has_scheduler
INSERT INTO scheduler.holds (agent_id, note) VALUES ('', 'Restoring from a backup.')
    ON CONFLICT DO NOTHING;
\endif

\if :has_runner
-- What was due until then may have run, so the runner records it as missed.
INSERT INTO runner.restores VALUES (least(:'stopped', now())) ON CONFLICT DO NOTHING;
-- So may the runs that were queued or parked.
UPDATE runner.runs SET wait_until = now() WHERE state IN (1, 3);
-- Readers keep their place in the feed, and no charge takes the id of a lost one.
UPDATE runner.journal_head SET last_cursor = greatest(last_cursor, :unused);
ALTER TABLE runner.ledger ALTER id RESTART :unused;
\endif
COMMIT;
