-- name: latest_batch_named
SELECT id FROM batches INDEXED BY batches_by_user
WHERE user_name = :user AND stage + 0 IN (1, 2) AND COALESCE(name, '') = :name
ORDER BY id DESC LIMIT 1;

-- name: resume_facts
SELECT records_files, resume_choices FROM batches WHERE id = :id;

-- name: outcomes_of_jobs
-- With the size of the details of each one's last attempt.
SELECT j.id, j.state, COALESCE(LENGTH(a.details), 0) AS size
FROM jobs j /* by key */ LEFT JOIN attempts a ON a.job = j.id AND a.number = j.attempts
WHERE j.id >= :low AND j.id < :high ORDER BY j.id;

-- name: details_of_jobs
SELECT j.id, a.instance, a.details
FROM jobs j /* by key */ CROSS JOIN attempts a ON a.job = j.id AND a.number = j.attempts
WHERE j.id >= :low AND j.id < :high AND a.details IS NOT NULL;

-- name: entries_of_batch
SELECT j.id, LENGTH(j.spec) AS size, l.update_number
FROM jobs j /* by key */ CROSS JOIN job_lines l /* by key */ ON l.id = j.line
WHERE j.id >= :low AND j.id < :high AND j.spec IS NOT NULL ORDER BY j.id;

-- name: specs_in_span
SELECT id, spec FROM jobs /* by key */
WHERE id >= :low AND id < :high AND spec IS NOT NULL ORDER BY id;

-- name: spec_of_job
SELECT j.origin, o.spec FROM jobs j CROSS JOIN jobs o ON o.id = j.origin WHERE j.id = :id;

-- name: first_job_named
SELECT id FROM jobs /* by key */ WHERE id >= :low AND id < :high AND name = :name LIMIT 1;

-- name: merged_files_at
SELECT place, work, job, name, step, content, contested FROM merged_files
WHERE batch_id = :batch AND place IN :places;

-- name: merged_files_after
SELECT place, work, job, name, step, content, contested FROM merged_files
WHERE batch_id = :batch AND place > :after ORDER BY place LIMIT 1000;

-- name: put_merged_files
INSERT INTO merged_files (batch_id, place, work, job, name, step, content, contested) VALUES :rows
ON CONFLICT (batch_id, place) DO UPDATE SET work = excluded.work, job = excluded.job,
    name = excluded.name, step = excluded.step, content = excluded.content,
    contested = excluded.contested;

-- name: delete_merged_files
DELETE FROM merged_files WHERE batch_id = :id;

-- name: add_fingerprints
INSERT INTO fingerprints (batch_id, chunk, body) VALUES :rows;

-- name: fingerprints
SELECT body FROM fingerprints WHERE batch_id = :id AND chunk = :chunk;

-- name: delete_fingerprints
DELETE FROM fingerprints WHERE batch_id = :id;

-- name: set_left_out
UPDATE batches SET left_out = :left_out WHERE id = :id;
