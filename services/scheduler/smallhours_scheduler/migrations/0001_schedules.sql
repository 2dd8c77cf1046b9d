-- Enums are stored as their protobuf numbers. Every index on schedules and firings that holds an
-- active schedule or an open firing is paid for by each claim, so there are few, and no foreign keys.

CREATE TABLE scheduler.schedules (
    id text COLLATE "C" PRIMARY KEY,
    user_id text COLLATE "C" NOT NULL,
    set_name text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    prompt text NOT NULL,
    "when" text NOT NULL,
    time_zone text NOT NULL,
    agent_id text COLLATE "C" NOT NULL,
    channel_id text COLLATE "C" NOT NULL,
    approved_tools text[] NOT NULL,
    read_only boolean NOT NULL,
    labels jsonb NOT NULL,
    -- In these five, 0 is the default.
    grace_seconds integer NOT NULL,
    time_limit_seconds integer NOT NULL,
    max_runs integer NOT NULL,
    budget_micros bigint NOT NULL,
    budget_period smallint NOT NULL,
    end_time timestamptz,
    omit_history boolean NOT NULL,
    recurring boolean NOT NULL,
    -- What `in:` and `every:` count from.
    anchor_time timestamptz NOT NULL,
    -- The clock: the first occurrence that has no firing yet.
    next_run_time timestamptz,
    -- 1 active, 2 paused, 3 disabled, 4 finished.
    state smallint NOT NULL CHECK (state BETWEEN 1 AND 4),
    state_reason text NOT NULL,
    state_detail text NOT NULL,
    state_cause smallint NOT NULL,
    state_time timestamptz NOT NULL,
    -- Outcomes of firings that were due before this do not count toward fatigue.
    resume_time timestamptz NOT NULL,
    failure_count integer NOT NULL CHECK (failure_count >= 0),
    -- Raised by the claim, and given back if no run started, so max_runs is never overshot.
    run_count integer NOT NULL CHECK (run_count >= 0),
    -- The start of the last budget period that an over-budget message was posted for.
    over_budget_time timestamptz,
    version integer NOT NULL,
    create_time timestamptz NOT NULL,
    update_time timestamptz NOT NULL,
    CONSTRAINT only_active_schedules_have_a_clock CHECK (state = 1 OR next_run_time IS NULL)
);
CREATE INDEX schedules_due ON scheduler.schedules (next_run_time)
    WHERE next_run_time IS NOT NULL AND (max_runs = 0 OR run_count < max_runs);
CREATE INDEX schedules_by_user ON scheduler.schedules (user_id, state, id);
CREATE INDEX schedules_switched_off ON scheduler.schedules (state, id) WHERE state <> 1;

-- Finds everyone's schedules by agent or label. Indexes on schedules would do the same, but each
-- claim would write to them; this changes only when the agent or the labels do.
CREATE TABLE scheduler.terms (
    term text COLLATE "C",
    schedule_id text COLLATE "C",
    PRIMARY KEY (term, schedule_id)
);
CREATE FUNCTION scheduler.terms_of(agent_id text, labels jsonb) RETURNS SETOF text
LANGUAGE sql IMMUTABLE AS $$
    SELECT 'agent ' || agent_id WHERE agent_id <> ''
    UNION ALL SELECT 'label ' || length(key) || ' ' || key || value FROM jsonb_each_text(labels)
$$;
CREATE FUNCTION scheduler.keep_terms() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP <> 'INSERT' THEN
        DELETE FROM scheduler.terms WHERE schedule_id = OLD.id
            AND term = ANY (ARRAY(SELECT * FROM scheduler.terms_of(OLD.agent_id, OLD.labels)));
    END IF;
    IF TG_OP <> 'DELETE' THEN
        INSERT INTO scheduler.terms
        SELECT term, NEW.id FROM scheduler.terms_of(NEW.agent_id, NEW.labels) term;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER add_or_drop_terms AFTER INSERT OR DELETE ON scheduler.schedules
    FOR EACH ROW EXECUTE FUNCTION scheduler.keep_terms();
CREATE TRIGGER change_terms AFTER UPDATE OF agent_id, labels ON scheduler.schedules
    FOR EACH ROW WHEN ((OLD.agent_id, OLD.labels) <> (NEW.agent_id, NEW.labels))
    EXECUTE FUNCTION scheduler.keep_terms();

CREATE TABLE scheduler.firings (
    schedule_id text COLLATE "C" NOT NULL,
    -- Derived from the schedule and the due time, and sorts by the due time.
    id text COLLATE "C" NOT NULL,
    user_id text COLLATE "C" NOT NULL,
    due_time timestamptz NOT NULL,
    -- 1 pending and 2 running are open: something is still owed. The rest are final.
    outcome smallint NOT NULL DEFAULT 1 CHECK (outcome BETWEEN 1 AND 10),
    triggered boolean NOT NULL DEFAULT false,
    count bigint NOT NULL DEFAULT 1 CHECK (count > 0),
    create_time timestamptz NOT NULL DEFAULT now(),
    -- Null when nothing was ever to be handed off.
    start_by_time timestamptz,
    time_limit_seconds integer NOT NULL DEFAULT 0,
    -- Until then, the handoff is another replica's to make.
    lease_time timestamptz,
    handoff_failed boolean NOT NULL DEFAULT false,
    -- Why the runner has yet to be told not to start it.
    withdrawal text,
    start_time timestamptz,
    end_time timestamptz,
    reason text NOT NULL DEFAULT '',
    detail text NOT NULL DEFAULT '',
    cause smallint NOT NULL DEFAULT 0,
    cost_micros bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (schedule_id, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
-- By due_time, so that the planner cannot take the primary key for it and walk through history.
CREATE INDEX firings_open ON scheduler.firings (schedule_id, due_time) WHERE outcome <= 2;
CREATE INDEX firings_urgent ON scheduler.firings (lease_time)
    WHERE outcome = 1 AND (triggered OR handoff_failed);
CREATE INDEX firings_to_withdraw ON scheduler.firings (create_time) WHERE withdrawal IS NOT NULL;
CREATE INDEX firings_by_age ON scheduler.firings (end_time) WHERE end_time IS NOT NULL;

-- Messages that the runner has yet to acknowledge.
CREATE TABLE scheduler.notices (
    position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    user_id text COLLATE "C" NOT NULL,
    -- A smallhours.runner.v1.Notice.
    notice bytea NOT NULL
);

CREATE TABLE scheduler.sweeps (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last_time timestamptz NOT NULL,
    -- If no sweep has run by then, none is alive.
    expect_time timestamptz NOT NULL
);

CREATE TABLE scheduler.holds (
    -- Empty holds every agent.
    agent_id text COLLATE "C" PRIMARY KEY,
    note text NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE scheduler.erasures (
    -- A digest of the user's id, kept for a day so that asking again gives the same pseudonym.
    digest bytea PRIMARY KEY,
    -- Null once the erasure is done.
    user_id text COLLATE "C",
    pseudonym text NOT NULL,
    disable_time timestamptz,
    lease_time timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX erasures_owed ON scheduler.erasures (lease_time) WHERE user_id IS NOT NULL;
