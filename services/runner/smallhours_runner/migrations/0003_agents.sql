-- Agents, the tool catalogue and connectors. Built-in agents and tools are in the code.

CREATE TABLE runner.agents (
    id text COLLATE "C" PRIMARY KEY,
    -- An Agent message, without its tools.
    spec bytea NOT NULL,
    tools text[] NOT NULL
);

CREATE TABLE runner.connectors (
    id text COLLATE "C" PRIMARY KEY,
    url text NOT NULL,
    auth smallint NOT NULL
);

-- A connector's tools, and with no connector, client-executed ones.
CREATE TABLE runner.tools (
    name text COLLATE "C" PRIMARY KEY,
    description text NOT NULL,
    parameters json NOT NULL,
    writes boolean NOT NULL,
    connector_id text COLLATE "C" REFERENCES runner.connectors ON DELETE CASCADE,
    -- The server's own name for it.
    remote_name text,
    CHECK ((connector_id IS NULL) = (remote_name IS NULL))
);
CREATE INDEX tools_by_connector ON runner.tools (connector_id);

CREATE TABLE runner.disabled_tools (name text COLLATE "C" PRIMARY KEY);

CREATE TABLE runner.connector_tokens (
    user_id text COLLATE "C" NOT NULL,
    connector_id text COLLATE "C" NOT NULL REFERENCES runner.connectors ON DELETE CASCADE,
    sealed bytea NOT NULL,
    PRIMARY KEY (user_id, connector_id)
);
CREATE INDEX connector_tokens_by_connector ON runner.connector_tokens (connector_id);
