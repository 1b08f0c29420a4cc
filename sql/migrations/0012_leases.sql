ALTER TABLE job_lines ADD COLUMN n_leased INTEGER NOT NULL DEFAULT 0;

-- The jobs of one line that were sent ahead to one instance, as a list of keys in JSON. Only those
-- that are still leased count, so a row need not change when one of them starts.
CREATE TABLE IF NOT EXISTS leases (
    line BIGINT NOT NULL,
    instance VARCHAR(64) NOT NULL,
    jobs ${bytes} NOT NULL,
    PRIMARY KEY (line, instance)
) ${options};
