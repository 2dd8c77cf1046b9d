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

CREATE TABLE runner.webhooks (
    id uuid PRIMARY KEY,
    create_time timestamptz NOT NULL DEFAULT now(),
    -- It gets the entries beyond this one.
    after_cursor bigint NOT NULL,
    -- When its earliest pending delivery is due.
    due_time timestamptz,
    -- Until then a replica is sending for it, or its receiver has asked for a pause.
    busy_until timestamptz NOT NULL DEFAULT now(),
    format smallint NOT NULL,
    -- Both are null for a webhook of the whole feed. Any other ends with its owner's membership.
    channel_id text COLLATE "C",
    user_id text COLLATE "C",
    origin text NOT NULL,
    -- The URL and the signing secret, encrypted.
    sealed bytea NOT NULL,
    FOREIGN KEY (channel_id, user_id) REFERENCES runner.members MATCH FULL ON DELETE CASCADE
);
CREATE INDEX webhooks_by_channel ON runner.webhooks (channel_id, user_id);
CREATE INDEX webhooks_by_user ON runner.webhooks (user_id, id);
CREATE INDEX webhooks_by_cursor ON runner.webhooks (after_cursor);
CREATE INDEX webhooks_due ON runner.webhooks (due_time) WHERE due_time IS NOT NULL;

-- One row: the feed up to this cursor has been turned into deliveries.
CREATE TABLE runner.webhook_head (
    one boolean PRIMARY KEY DEFAULT true CHECK (one),
    last_cursor bigint NOT NULL DEFAULT 0
);
INSERT INTO runner.webhook_head DEFAULT VALUES;

-- It refers to its entry and copies no text. Without its webhook it is neither sent nor shown, and
-- waits for retention: a cascade could keep a change of members waiting on a million rows.
CREATE TABLE runner.deliveries (
    id uuid PRIMARY KEY,
    webhook_id uuid NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    next_attempt_time timestamptz DEFAULT now(),
    cursor bigint NOT NULL,
    sequence bigint NOT NULL,
    charge_id bigint NOT NULL,
    state smallint NOT NULL DEFAULT 1,
    attempts smallint NOT NULL DEFAULT 0,
    channel_id text NOT NULL,
    run_id text NOT NULL,
    schedule_id text COLLATE "C" NOT NULL,
    detail text NOT NULL DEFAULT '',
    CHECK ((state = 1) = (next_attempt_time IS NOT NULL))
);
CREATE INDEX deliveries_by_webhook ON runner.deliveries (webhook_id, id);
CREATE INDEX deliveries_by_schedule ON runner.deliveries (schedule_id, id) WHERE schedule_id <> '';
CREATE INDEX deliveries_undelivered ON runner.deliveries (state, id) WHERE state <> 2;
CREATE INDEX deliveries_due ON runner.deliveries (webhook_id, next_attempt_time, cursor)
    WHERE state = 1;
