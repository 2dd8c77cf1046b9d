-- A transaction that leases runs adds a row here, and so has the caps checked inside its COMMIT.
-- The lock is never held while the server waits for a client, so a slow replica delays no other.
CREATE UNLOGGED TABLE runner.slot_claims (
    lease bigint PRIMARY KEY,
    deployment_cap bigint NOT NULL,
    user_cap bigint NOT NULL,
    agent_caps jsonb NOT NULL
);

CREATE FUNCTION runner.check_slot_claim() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM runner.slot_claims WHERE lease = NEW.lease;
    PERFORM pg_advisory_xact_lock(hashtext('runner.slots'));
    -- Only a cap that this lease adds to: another may have been lowered below what is running.
    PERFORM FROM runner.runs WHERE state = 2
    GROUP BY GROUPING SETS ((), user_id, agent_id)
    HAVING bool_or(lease = NEW.lease) AND count(*) > CASE
        WHEN user_id IS NOT NULL THEN NEW.user_cap
        WHEN agent_id IS NOT NULL THEN (NEW.agent_caps ->> agent_id)::bigint
        ELSE NEW.deployment_cap END;
    IF FOUND THEN
        RAISE serialization_failure USING MESSAGE = 'another runner took the last slot first';
    END IF;
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER check_at_commit AFTER INSERT ON runner.slot_claims
    INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION runner.check_slot_claim();
