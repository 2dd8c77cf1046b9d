-- One row for each batch of feed entries: its messages, then its charges, then its runs.
CREATE TABLE runner.journal (
    id bigint GENERATED ALWAYS AS IDENTITY,
    create_time timestamptz NOT NULL DEFAULT now(),
    -- The cursor of its last entry. Given after the row is committed.
    last_cursor bigint,
    size integer NOT NULL CHECK (size > 0),
    channel_ids text[] NOT NULL,
    sequences bigint[] NOT NULL,
    charge_ids bigint[] NOT NULL,
    run_ids text[] NOT NULL
);
-- Compressing ids would take longer than writing them.
ALTER TABLE runner.journal
    ALTER channel_ids SET STORAGE EXTERNAL,
    ALTER sequences SET STORAGE EXTERNAL,
    ALTER run_ids SET STORAGE EXTERNAL;
CREATE UNIQUE INDEX journal_unplaced ON runner.journal (id) WHERE last_cursor IS NULL;
CREATE UNIQUE INDEX journal_by_cursor ON runner.journal (last_cursor) WHERE last_cursor IS NOT NULL;

-- One row. Whoever gives out cursors holds its lock.
CREATE TABLE runner.journal_head (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    last_cursor bigint NOT NULL DEFAULT 0,
    -- Retention has deleted the entries up to this one.
    expired_cursor bigint NOT NULL DEFAULT 0
);
INSERT INTO runner.journal_head DEFAULT VALUES;
