-- The number, on its instance, of the GPU that an attempt has a part of.
ALTER TABLE attempts ADD COLUMN device SMALLINT;

-- The nodes of an attempt of a gang. Its row in `attempts` is of the whole.
CREATE TABLE IF NOT EXISTS members (
    job BIGINT NOT NULL,
    attempt INTEGER NOT NULL,
    node SMALLINT NOT NULL,
    instance VARCHAR(64) NOT NULL,
    address VARCHAR(255) NOT NULL DEFAULT '',
    port INTEGER NOT NULL DEFAULT 0,
    device SMALLINT,
    finished_at BIGINT,
    reason VARCHAR(16),
    exit_code SMALLINT,
    error TEXT,
    cpu_ms BIGINT,
    peak_memory BIGINT,
    details ${bytes},
    cost DOUBLE NOT NULL DEFAULT 0,
    PRIMARY KEY (job, attempt, node)
) ${clustered_options};
