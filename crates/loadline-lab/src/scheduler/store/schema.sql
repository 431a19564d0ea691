CREATE TABLE schedules (
    id uuid PRIMARY KEY,
    cron_expression text NOT NULL,
    timezone text NOT NULL
);

CREATE TABLE jobs (
    id uuid PRIMARY KEY,
    namespace text NOT NULL,
    name text NOT NULL,
    enabled boolean NOT NULL,
    schedule_id uuid NOT NULL REFERENCES schedules ON DELETE CASCADE,
    webhook_url text NOT NULL,
    secret text NOT NULL,
    timeout_ms bigint NOT NULL,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    -- The earliest fire that has no execution yet; NULL while the job is paused.
    next_fire_at timestamptz,
    fires bigint NOT NULL DEFAULT 0
);
CREATE INDEX jobs_by_next_fire ON jobs (next_fire_at);
CREATE INDEX jobs_by_schedule ON jobs (schedule_id);

CREATE TABLE tags (
    job_id uuid NOT NULL REFERENCES jobs ON DELETE CASCADE,
    key text NOT NULL,
    value text NOT NULL,
    PRIMARY KEY (job_id, key)
);

CREATE TABLE executions (
    id uuid PRIMARY KEY,
    job_id uuid NOT NULL REFERENCES jobs ON DELETE CASCADE,
    namespace text NOT NULL,
    trigger_type text NOT NULL,
    status text NOT NULL,
    scheduled_at timestamptz NOT NULL,
    fired_at timestamptz NOT NULL,
    created_at timestamptz NOT NULL,
    claimed_at timestamptz,
    acknowledged_at timestamptz,
    -- Copied, so that renaming the job does not change the body of a retry.
    job_name text NOT NULL,
    ordinal bigint NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    -- An unfinished execution is either waiting, with due_at, or claimed, with the other two.
    due_at timestamptz,
    claim_token uuid,
    lease_until timestamptz
);
CREATE INDEX executions_by_job ON executions (job_id, created_at, id);
CREATE INDEX executions_waiting ON executions (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX executions_claimed ON executions (lease_until) WHERE lease_until IS NOT NULL;

CREATE TABLE delivery_attempts (
    id uuid PRIMARY KEY,
    execution_id uuid NOT NULL REFERENCES executions ON DELETE CASCADE,
    attempt integer NOT NULL,
    status_code integer NOT NULL,
    error text NOT NULL,
    started_at timestamptz NOT NULL,
    finished_at timestamptz NOT NULL
);
CREATE INDEX attempts_by_execution ON delivery_attempts (execution_id);

CREATE TABLE leader (
    holder text NOT NULL,
    term bigint NOT NULL,
    expires_at timestamptz NOT NULL
);
INSERT INTO leader VALUES ('', 0, '1970-01-01T00:00:00.000000Z');

CREATE TABLE loadline_schema (version bigint NOT NULL);
INSERT INTO loadline_schema VALUES (0);
