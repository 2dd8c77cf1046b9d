-- Each pool is the sum of its ledger entries, and each held amount the sum of its holds.
CREATE TABLE runner.accounts (
    user_id text COLLATE "C" PRIMARY KEY,
    subscription_micros bigint NOT NULL DEFAULT 0,
    purchased_micros bigint NOT NULL DEFAULT 0,
    subscription_held_micros bigint NOT NULL DEFAULT 0,
    purchased_held_micros bigint NOT NULL DEFAULT 0,
    CHECK (subscription_held_micros BETWEEN 0 AND subscription_micros),
    CHECK (purchased_held_micros BETWEEN 0 AND purchased_micros)
) WITH (fillfactor = 50);

CREATE TABLE runner.holds (
    run_id text COLLATE "C" NOT NULL,
    id uuid NOT NULL,
    user_id text COLLATE "C" NOT NULL,
    subscription_micros bigint NOT NULL CHECK (subscription_micros >= 0),
    purchased_micros bigint NOT NULL CHECK (purchased_micros >= 0),
    PRIMARY KEY (run_id, id)
);

CREATE TABLE runner.ledger (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- Read under the account's lock, so that one user's entries are in the order they took effect.
    create_time timestamptz NOT NULL DEFAULT clock_timestamp(),
    subscription_micros bigint NOT NULL,
    purchased_micros bigint NOT NULL,
    kind smallint NOT NULL,
    erased boolean NOT NULL DEFAULT false,
    user_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    schedule_id text COLLATE "C" NOT NULL,
    agent_id text NOT NULL,
    labels jsonb NOT NULL,
    -- The Price and Usage messages, as JSON.
    price jsonb,
    usage jsonb,
    reason text NOT NULL,
    reference text COLLATE "C" NOT NULL,
    -- The pool and amount that a reference asked for, to tell a repeat from a reuse.
    asked text NOT NULL
);
CREATE INDEX ledger_by_time ON runner.ledger (create_time, id);
CREATE INDEX ledger_by_user ON runner.ledger (user_id, create_time, id);
CREATE INDEX ledger_by_schedule ON runner.ledger (schedule_id, create_time, id)
    WHERE schedule_id <> '';
CREATE INDEX ledger_by_run ON runner.ledger (run_id, create_time, id) WHERE run_id <> '';
CREATE INDEX ledger_by_label ON runner.ledger USING gin (labels jsonb_path_ops)
    WITH (fastupdate = off) WHERE labels <> '{}';
CREATE UNIQUE INDEX ledger_once ON runner.ledger (user_id, kind, reference) WHERE reference <> '';

-- The one change allowed is erasure, which marks the entry, renames its user and drops its text.
CREATE FUNCTION runner.keep_ledger() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    allowed runner.ledger;
BEGIN
    IF TG_OP = 'UPDATE' THEN
        allowed := OLD;
        allowed.erased := true;
        allowed.user_id := NEW.user_id;
        allowed.labels := '{}';
        allowed.reason := '';
        allowed.reference := '';
        IF NEW IS NOT DISTINCT FROM allowed THEN
            RETURN NEW;
        END IF;
    END IF;
    RAISE EXCEPTION 'the ledger is append-only';
END
$$;
CREATE TRIGGER keep_entries BEFORE UPDATE ON runner.ledger
    FOR EACH ROW EXECUTE FUNCTION runner.keep_ledger();
CREATE TRIGGER keep_table BEFORE DELETE OR TRUNCATE ON runner.ledger
    FOR EACH STATEMENT EXECUTE FUNCTION runner.keep_ledger();

-- Operators' prices, in millionths of a dollar per million tokens.
CREATE TABLE runner.prices (
    model text COLLATE "C" PRIMARY KEY,
    input_micros bigint NOT NULL CHECK (input_micros >= 0),
    output_micros bigint NOT NULL CHECK (output_micros >= 0),
    cache_read_micros bigint NOT NULL CHECK (cache_read_micros >= 0),
    cache_write_micros bigint NOT NULL CHECK (cache_write_micros >= 0)
);
