-- For db/migration_0008.py alone, which runs them on the schema of that time.

-- name: lines_to_migrate
SELECT id, traits, n_pending FROM job_lines WHERE id > :after ORDER BY id LIMIT :limit;

-- name: migrate_lines
UPDATE job_lines SET traits = :traits, stuck = :stuck WHERE id IN :ids;

-- name: batches_to_migrate
SELECT id, stage, n_barriers, conditions FROM batches WHERE id > :after ORDER BY id LIMIT :limit;

-- name: traits_to_migrate
SELECT traits FROM job_lines WHERE batch_id = :id AND live = 1;

-- name: migrate_batch
UPDATE batches SET conditions = :conditions, n_barriers = :n_barriers WHERE id = :id;

-- name: jobs_to_migrate
SELECT id FROM jobs INDEXED BY jobs_by_line WHERE line = :line AND state = 0 AND id > :after
ORDER BY id LIMIT :limit;

-- name: update_to_migrate
SELECT seq, body FROM requests INDEXED BY requests_pending
WHERE turn_order >= 0 AND name = 'add_jobs' AND batch_id = :id;

-- name: migrate_update
UPDATE requests SET body = :body WHERE seq = :seq;

-- name: drop_unmigrated_barriers
DELETE FROM barriers WHERE id >= :low AND id < :high;

-- name: migrate_barriers
INSERT INTO barriers (id, remaining, first_job, end_job, attaches) VALUES :rows;

-- name: migrate_edges
INSERT INTO edges (waiter, number, parent, outcome, barrier) VALUES :rows;
