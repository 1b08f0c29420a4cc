-- A job, or a batch as its job 0, waits for the `outcome` of a job or of another batch. A job's edge
-- counts towards its `barrier`. See core/jobs/dependencies.py.
CREATE TABLE IF NOT EXISTS edges (
    waiter BIGINT NOT NULL,
    number INTEGER NOT NULL,
    parent BIGINT NOT NULL,
    outcome VARCHAR(8) NOT NULL,
    barrier BIGINT,
    PRIMARY KEY (waiter, number)
) ${clustered_options};
CREATE INDEX edges_by_parent ON edges (parent);

-- The line's Pending jobs follow jobs that did not end as they need.
ALTER TABLE job_lines ADD COLUMN stuck SMALLINT NOT NULL DEFAULT 0;
