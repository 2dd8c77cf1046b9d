-- Every message updates its channel's row: the free space keeps those updates off the indexes.
-- A deleted channel keeps its row, so that an id which is used again never repeats a sequence number.
CREATE TABLE runner.channels (
    id text COLLATE "C" PRIMARY KEY,
    last_sequence bigint NOT NULL DEFAULT 0,
    deleted boolean NOT NULL DEFAULT false,
    name text NOT NULL DEFAULT '',
    -- The user who made and named it, if one did. For erasure.
    creator_id text COLLATE "C"
) WITH (fillfactor = 40);
CREATE INDEX channels_by_creator ON runner.channels (creator_id) WHERE creator_id IS NOT NULL;

CREATE TABLE runner.members (
    channel_id text COLLATE "C" NOT NULL,
    user_id text COLLATE "C" NOT NULL,
    read_sequence bigint NOT NULL,
    PRIMARY KEY (channel_id, user_id)
);
CREATE INDEX members_by_user ON runner.members (user_id, channel_id);

-- No foreign key, which would cost a query a row: writers hold the channel's lock instead.
CREATE TABLE runner.messages (
    sequence bigint NOT NULL,
    create_time timestamptz NOT NULL DEFAULT now(),
    author smallint NOT NULL,
    channel_id text COLLATE "C" NOT NULL,
    text text NOT NULL,
    user_id text COLLATE "C" NOT NULL,
    agent_id text NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    schedule_id text COLLATE "C" NOT NULL,
    notice_kind text NOT NULL,
    notice_reason text NOT NULL,
    dedupe_key text COLLATE "C" NOT NULL,
    PRIMARY KEY (channel_id, sequence)
);
CREATE UNIQUE INDEX messages_once ON runner.messages (channel_id, dedupe_key)
    WHERE dedupe_key <> '';
-- For erasure, which finds a private channel's messages by its id.
CREATE INDEX messages_shared_by_user ON runner.messages (user_id)
    WHERE NOT starts_with(channel_id, 'private-');

CREATE TABLE runner.files (
    channel_id text COLLATE "C" NOT NULL,
    path text COLLATE "C" NOT NULL,
    -- Who last wrote it, or on whose behalf. For erasure.
    user_id text COLLATE "C" NOT NULL,
    update_time timestamptz NOT NULL DEFAULT now(),
    size integer GENERATED ALWAYS AS (octet_length(content)) STORED,
    content bytea NOT NULL,
    PRIMARY KEY (channel_id, path)
);
CREATE INDEX files_by_user ON runner.files (user_id);

CREATE TABLE runner.memories (
    channel_id text COLLATE "C" NOT NULL,
    agent_id text COLLATE "C" NOT NULL,
    version bigint NOT NULL,
    update_time timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (channel_id, agent_id)
);

CREATE TABLE runner.memory_values (
    channel_id text COLLATE "C" NOT NULL,
    agent_id text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (channel_id, agent_id, key)
);
