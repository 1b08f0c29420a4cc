-- The recount behind `fairq admin check`. Each gives the keys of what is wrong, and is one
-- statement, so that it sees one moment while the driver goes on.

-- name: check_line_counts
SELECT l.id FROM job_lines l
JOIN batches b ON b.id = l.batch_id AND b.stage IN (1, 2)
LEFT JOIN (
    SELECT line, SUM(state = 0) AS s0, SUM(state = 1) AS s1, SUM(state = 2) AS s2,
        SUM(state = 3) AS s3, SUM(state = 4) AS s4, SUM(state = 5) AS s5, SUM(state = 6) AS s6,
        SUM(state = 7) AS s7, SUM(state = 8) AS s8
    FROM jobs GROUP BY line
) c ON c.line = l.id
WHERE l.live = 1
    AND (c.line IS NULL OR (${count_columns}) <> (s0, s1, s2, s3, s4, s5, s6, s7, s8))
LIMIT :limit;

-- name: check_batch_stages
-- A batch may stay live for a moment after its last job, while its last barriers release.
SELECT b.id * 100000000 FROM batches b LEFT JOIN job_lines l ON l.batch_id = b.id AND l.live = 1
WHERE b.stage IN (1, 2) GROUP BY b.id, b.stage, b.n_barriers
HAVING (b.stage = 2) <> (
    COALESCE(SUM(n_pending + n_ready + n_backoff + n_creating + n_running), 0) = 0
    AND NOT EXISTS (
        SELECT 1 FROM barriers r
        WHERE r.id >= b.id * 100000000 AND r.id < b.id * 100000000 + b.n_barriers
    )
)
LIMIT :limit;

-- name: check_job_attempts
SELECT j.id FROM jobs j LEFT JOIN attempts a ON a.job = j.id
GROUP BY j.id, j.state, j.attempts
HAVING COUNT(a.job) <> j.attempts
    OR COUNT(a.job) - COUNT(a.finished_at) <> (j.state = 4)
    OR COALESCE(SUM(a.reason = 'exited' AND a.exit_code = 0), 0) <> (j.state = 5)
LIMIT :limit;

-- name: check_attempt_instances
SELECT a.job FROM attempts a LEFT JOIN instances i ON i.name = a.instance
WHERE a.finished_at IS NULL AND (i.name IS NULL OR i.state = 'Gone')
LIMIT :limit;

-- name: check_backoffs
SELECT j.id FROM jobs j LEFT JOIN backoffs r ON r.job = j.id
WHERE j.state = 2 AND r.job IS NULL
LIMIT :limit;
