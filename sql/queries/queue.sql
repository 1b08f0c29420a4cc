-- What api/routes/queue.py reads.

-- name: waiting_ends
-- For each line and waiting state, the count and the first and last jobs. It is one statement, so
-- that the three agree.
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

-- name: offers_of_instances
SELECT name, offer FROM instances WHERE name IN :names;

-- name: batch_at_or_before
SELECT id, task_ids FROM batches WHERE id <= :id ORDER BY id DESC LIMIT 1;

-- name: existing_batches
SELECT id FROM batches /* by key */ WHERE id IN :ids;

-- name: keys_of_lines
SELECT id FROM jobs INDEXED BY jobs_by_line WHERE line IN :lines AND state = :state;
