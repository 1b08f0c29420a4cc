-- What api/routes/queue.py reads.

-- name: waiting_ends
-- For each line and state of waiting, its count and its first and last jobs, of one moment.
SELECT e.line, e.state, e.count, e.first, e.last,
    (SELECT origin FROM jobs WHERE id = e.first) = (SELECT origin FROM jobs WHERE id = e.last)
    AS is_one_entry
FROM (
    SELECT l.id AS line, s.n AS state,
        CASE s.n WHEN ${pending} THEN l.n_pending WHEN ${ready} THEN l.n_ready
            WHEN ${backoff} THEN l.n_backoff ELSE l.n_creating END AS count,
        (SELECT j.id FROM jobs j INDEXED BY jobs_by_line WHERE j.line = l.id AND j.state = s.n
            ORDER BY j.line, j.state, j.id LIMIT 1) AS first,
        (SELECT j.id FROM jobs j INDEXED BY jobs_by_line WHERE j.line = l.id AND j.state = s.n
            ORDER BY j.line DESC, j.state DESC, j.id DESC LIMIT 1) AS last
    FROM job_lines l INDEXED BY lines_by_batch CROSS JOIN ordinals s
    WHERE l.batch_id IN :ids AND l.live = 1
        AND s.n IN (${pending}, ${ready}, ${backoff}, ${creating})
) e WHERE e.count > 0;

-- name: keys_of_line
SELECT j.id FROM jobs j INDEXED BY jobs_by_line
WHERE j.line = :line AND j.state = :state AND j.id > :after ORDER BY j.id LIMIT :limit;

-- name: queue_jobs
-- Details are large, and are read only where they may tell of a kill for memory.
SELECT j.id, j.line, j.state, j.cause, l.cause AS line_cause, j.memory, j.timeout, j.attempts,
    a.instance, a.started_at, a.finished_at, a.reason, a.exit_code, a.error, a.cpu_ms,
    a.peak_memory, CASE WHEN a.exit_code = 137 THEN a.details END AS details
FROM jobs j /* by key */
CROSS JOIN job_lines l /* by key */ ON l.id = j.line
LEFT JOIN attempts a /* by key */ ON a.job = j.id AND a.number = j.attempts
WHERE j.id IN :ids ORDER BY j.id;

-- name: offers_of_instances
SELECT name, offer FROM instances WHERE name IN :names;
