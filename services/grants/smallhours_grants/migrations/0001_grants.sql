CREATE TABLE grants.keys (
    id uuid PRIMARY KEY,
    -- SHA-256 of the secret, which is 32 random bytes and so needs no slow hash.
    digest bytea NOT NULL UNIQUE,
    name text NOT NULL,
    -- Admin, service or user.
    role smallint NOT NULL CHECK (role IN (1, 2, 3)),
    user_id text COLLATE "C" NOT NULL,
    purchased_credits_only boolean NOT NULL,
    expire_time timestamptz,
    create_time timestamptz NOT NULL DEFAULT now(),
    revoke_time timestamptz,
    CONSTRAINT only_a_user_key_has_a_user CHECK ((role = 3) = (user_id <> ''))
);
CREATE INDEX keys_by_user ON grants.keys (user_id, id);

-- Runs that have ended and schedules that were deleted, until their grants expire anyway.
CREATE TABLE grants.revocations (
    id uuid PRIMARY KEY,
    -- Unix seconds, as in a grant.
    expire_time bigint NOT NULL
);
CREATE INDEX revocations_by_expiry ON grants.revocations (expire_time);

CREATE TABLE grants.disabled_users (
    user_id text COLLATE "C" PRIMARY KEY,
    disable_time timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX disabled_users_in_order ON grants.disabled_users (disable_time, user_id);

-- Keeps an erased user's grants dead until the last of them has expired.
CREATE TABLE grants.erased_users (
    -- SHA-256 of the user's id.
    digest bytea PRIMARY KEY,
    erase_time timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX erased_users_by_age ON grants.erased_users (erase_time);
