-- state is smallhours.runner.v1.RunState: 1 queued, 2 running, 3 parked; above that, ended.
CREATE TABLE runner.runs (
    id uuid PRIMARY KEY,
    schedule_id uuid,
    state smallint NOT NULL,
    cause smallint NOT NULL DEFAULT 0,
    quiet boolean NOT NULL DEFAULT false,
    create_time timestamptz NOT NULL DEFAULT now(),
    due_time timestamptz,
    start_time timestamptz,
    end_time timestamptz,
    -- An unattended run's start-by time, or when a parked one times out.
    wait_until timestamptz,
    -- Every write for a running run names the lease that it holds.
    lease bigint,
    lease_until timestamptz,
    -- Of the stream. 1 is "started", which like "ended" is read off this row and not stored.
    last_sequence bigint NOT NULL DEFAULT 0,
    reply_sequence bigint,
    cost_micros bigint NOT NULL DEFAULT 0,
    user_id text COLLATE "C" NOT NULL,
    agent_id text COLLATE "C" NOT NULL,
    channel_id text COLLATE "C" NOT NULL,
    time_zone text NOT NULL,
    prompt text NOT NULL,
    labels jsonb,
    -- Comma-separated, since unnest cannot carry an array for each row.
    approved_tools text,
    -- Set on a running run, these ask its runner to cancel it.
    reason text,
    detail text,
    -- denied_tools and files.
    record jsonb,
    traceparent text,
    -- What starting it takes, while it waits. Unattended: its Handoff, encrypted for the grant's sake.
    handoff bytea,
    -- Attended: its principal and mode; once parked, also its answers and the time it has used.
    session jsonb,
    pending bytea,
    checkpoint bytea,
    CHECK ((state = 2) = (lease IS NOT NULL)),
    CHECK ((state > 3) = (end_time IS NOT NULL))
);

-- A schedule never overlaps itself.
CREATE UNIQUE INDEX runs_one_live_per_schedule ON runner.runs (schedule_id)
    WHERE state <= 3 AND schedule_id IS NOT NULL;
CREATE INDEX runs_running ON runner.runs (lease) WHERE state = 2;
CREATE INDEX runs_queued ON runner.runs ((schedule_id IS NOT NULL), user_id, id) WHERE state = 1;
CREATE INDEX runs_waiting ON runner.runs (wait_until) WHERE state IN (1, 3);
CREATE INDEX runs_by_user ON runner.runs (user_id, id);
CREATE INDEX runs_ended_by_schedule ON runner.runs (schedule_id, id)
    WHERE state > 3 AND schedule_id IS NOT NULL;
CREATE INDEX runs_unsuccessful ON runner.runs (state, id) WHERE state > 4;
ALTER TABLE runner.runs SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);

-- A run's stream, a chunk of events to a row. A foreign key would tax every update of a run.
CREATE TABLE runner.events (
    run_id uuid NOT NULL,
    last_sequence bigint NOT NULL,
    events bytea[] NOT NULL,
    PRIMARY KEY (run_id, last_sequence)
);
