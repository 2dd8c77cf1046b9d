-- The tables that every service keeps in its own schema.

-- The first answer to each request_id.
CREATE TABLE {schema}.requests (
    caller text COLLATE "C" NOT NULL,
    method text COLLATE "C" NOT NULL,
    request_id text COLLATE "C" NOT NULL,
    fingerprint bytea NOT NULL,
    response bytea,
    -- The user whose data the answer holds, for erasure.
    user_id text COLLATE "C" NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (caller, method, request_id)
);
CREATE INDEX requests_by_age ON {schema}.requests (create_time);
CREATE INDEX requests_by_user ON {schema}.requests (user_id);

CREATE TABLE {schema}.audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    time timestamptz NOT NULL DEFAULT now(),
    action text NOT NULL,
    target text NOT NULL,
    role smallint NOT NULL,
    user_id text COLLATE "C" NOT NULL,
    key_id text NOT NULL,
    schedule_id text COLLATE "C" NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    details jsonb NOT NULL
);
CREATE INDEX audit_by_user ON {schema}.audit (user_id, id);
CREATE INDEX audit_by_action ON {schema}.audit (action, id);
CREATE INDEX audit_unattended ON {schema}.audit (id) WHERE role = 4;
CREATE INDEX audit_by_schedule ON {schema}.audit (schedule_id, id) WHERE schedule_id <> '';
CREATE INDEX audit_by_run ON {schema}.audit (run_id, id) WHERE run_id <> '';
