-- The attempts of a batch that an earlier release took in have no record of their files.
ALTER TABLE batches ADD COLUMN records_files SMALLINT NOT NULL DEFAULT 0;
-- A resume's choices, kept for a batch that is made empty and gets its jobs later.
ALTER TABLE batches ADD COLUMN resume_choices ${bytes};

-- The files that jobs have merged into directories, so that none overwrites another's. `place` and
-- `work` are digests: of the file's place, and of the job's own work. `job` is 0 for a job of an
-- earlier batch. A file is `contested` once another job has been refused it.
CREATE TABLE IF NOT EXISTS merged_files (
    batch_id BIGINT NOT NULL,
    place VARCHAR(32) NOT NULL,
    work VARCHAR(32) NOT NULL,
    job INTEGER NOT NULL,
    name VARCHAR(255) NOT NULL,
    step VARCHAR(255) NOT NULL,
    content VARCHAR(255) NOT NULL,
    contested SMALLINT NOT NULL,
    PRIMARY KEY (batch_id, place)
) ${clustered_options};
