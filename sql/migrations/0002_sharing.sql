-- Slots count towards a share.
ALTER TABLE recent_usage ADD COLUMN slots DOUBLE NOT NULL DEFAULT 0;

-- To find one user's or project's history, and to move it aside when another takes the name.
CREATE INDEX requests_by_user ON requests (user_name);
CREATE INDEX batches_by_project ON batches (project);
CREATE INDEX usage_by_user ON daily_usage (user_name);
CREATE INDEX usage_by_project ON daily_usage (project);

-- Dashboard sessions that were signed out, until they would have ended anyway.
CREATE TABLE IF NOT EXISTS ended_sessions (
    digest VARCHAR(64) NOT NULL PRIMARY KEY,
    ends_at BIGINT NOT NULL
) ${options};
CREATE INDEX sessions_by_end ON ended_sessions (ends_at);

-- For the age of a line's Ready jobs. NULL stands for the time of its batch.
ALTER TABLE job_lines ADD COLUMN ready_since BIGINT;
