-- Both are JSON: see `Conditions` and `BatchRecord` in model/records.py.
ALTER TABLE batches ADD COLUMN conditions ${bytes};
ALTER TABLE batches ADD COLUMN left_out ${bytes};
CREATE INDEX batches_by_retry ON batches (retry_of);

-- After an update, a line's waiting jobs move to its `successor`.
ALTER TABLE job_lines ADD COLUMN held SMALLINT NOT NULL DEFAULT 0;
ALTER TABLE job_lines ADD COLUMN successor BIGINT;

-- Of all that was submitted to a batch that resumes another: see submission/resume.py.
CREATE TABLE IF NOT EXISTS fingerprints (
    batch_id BIGINT NOT NULL,
    chunk INTEGER NOT NULL,
    body ${bytes} NOT NULL,
    PRIMARY KEY (batch_id, chunk)
) ${options};
