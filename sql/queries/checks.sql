-- The recount behind `fairq admin check`. Each gives the keys of what is wrong, and is one
-- statement, so that it sees one moment while the driver goes on.

-- name: check_line_counts (long)
SELECT l.id FROM job_lines l
JOIN batches b ON b.id = l.batch_id AND b.stage IN (1, 2)
WHERE l.live = 1
    AND (SELECT (${state_sums}) <> (${count_columns}) FROM jobs WHERE line = l.id)
LIMIT :limit;

-- name: check_batch_stages (long)
-- A batch may stay live for a moment after its last job, while its last barriers release.
SELECT b.id * 100000000 FROM batches b LEFT JOIN job_lines l ON l.batch_id = b.id AND l.live = 1
WHERE b.stage IN (1, 2) GROUP BY b.id, b.stage, b.n_barriers
HAVING (b.stage = 2) <> (
    COALESCE(SUM(${n_unfinished}), 0) = 0
    AND NOT EXISTS (
        SELECT 1 FROM barriers r
        WHERE r.id >= b.id * 100000000 AND r.id < b.id * 100000000 + b.n_barriers
    )
)
LIMIT :limit;

-- name: check_job_attempts (long)
SELECT j.id FROM jobs j LEFT JOIN attempts a ON a.job = j.id
GROUP BY j.id, j.state, j.attempts
HAVING COUNT(a.job) <> j.attempts
    OR COUNT(a.job) - COUNT(a.finished_at) <> (j.state = ${running})
    OR COALESCE(SUM(a.reason = 'exited' AND a.exit_code = 0), 0) <> (j.state = ${success})
LIMIT :limit;

-- name: check_attempt_instances (long)
SELECT a.job FROM attempts a LEFT JOIN instances i ON i.name = a.instance
WHERE a.finished_at IS NULL AND (i.name IS NULL OR i.state = 'Gone')
    AND NOT EXISTS (SELECT 1 FROM members m WHERE m.job = a.job AND m.attempt = a.number)
LIMIT :limit;

-- name: check_members (long)
SELECT m.job FROM members m
JOIN attempts a ON a.job = m.job AND a.number = m.attempt
LEFT JOIN instances i ON i.name = m.instance AND i.state <> 'Gone'
GROUP BY m.job, m.attempt, a.finished_at
HAVING (a.finished_at IS NULL) <> (COUNT(m.finished_at) < COUNT(*))
    OR SUM(m.finished_at IS NULL AND i.name IS NULL) > 0
LIMIT :limit;

-- name: check_edges (long)
SELECT e.waiter FROM edges e
JOIN batches b ON b.id = (e.waiter - e.waiter % 100000000) / 100000000 AND b.stage IN (1, 2)
LEFT JOIN barriers r ON r.id = e.barrier
WHERE b.stage = 2 OR (e.barrier IS NOT NULL AND COALESCE(r.remaining, 0) = 0)
LIMIT :limit;

-- name: check_backoffs (long)
SELECT j.id FROM jobs j LEFT JOIN backoffs r ON r.job = j.id
WHERE j.state = ${backoff} AND r.job IS NULL
LIMIT :limit;
