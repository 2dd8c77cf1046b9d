-- What a remote agent is sent so that it knows who calls, and the one server that it is for.
CREATE TABLE runner.agent_tokens (
    agent_id text COLLATE "C" PRIMARY KEY REFERENCES runner.agents ON DELETE CASCADE,
    origin text NOT NULL,
    sealed bytea NOT NULL
);
