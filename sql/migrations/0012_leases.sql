-- The jobs of one line that were sent ahead to one instance, as a list of keys in JSON. Their own
-- rows say that they are Ready. Those that have had an attempt no longer count, so a lease need not
-- be written again when one of them starts.
CREATE TABLE IF NOT EXISTS leases (
    line BIGINT NOT NULL,
    instance VARCHAR(64) NOT NULL,
    jobs ${bytes} NOT NULL,
    PRIMARY KEY (line, instance)
) ${options};
