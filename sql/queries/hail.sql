-- What only Hail's protocol needs: reserved ids and declared groups.

-- name: lock_batch
UPDATE batches SET n_uploads = n_uploads WHERE id = :id;

-- name: reserved_updates
SELECT number, token, start_job, n_jobs, start_group, n_groups, first_job FROM reserved_updates
WHERE batch_id = :id ORDER BY number;

-- name: reserve_updates
INSERT INTO reserved_updates
    (batch_id, number, token, start_job, n_jobs, start_group, n_groups, first_job)
VALUES :rows;

-- name: commit_reserved_update
UPDATE reserved_updates SET first_job = :first_job WHERE batch_id = :id AND number = :number;

-- name: stage_groups
-- A group that is sent again stays as it first came.
INSERT INTO job_groups (batch_id, update_number, parent, ${group_columns}) VALUES :rows
ON CONFLICT (id) DO UPDATE SET batch_id = excluded.batch_id;

-- name: staged_groups
SELECT ${group_columns} FROM job_groups WHERE batch_id = :id AND update_number = :number;

-- name: commit_groups
UPDATE job_groups SET live = 1 WHERE batch_id = :id AND update_number = :number;

-- name: groups_by_key
-- Gives groups that are committed, and those that the update with this number has staged.
SELECT ${group_columns} FROM job_groups WHERE id IN :ids AND (live = 1 OR update_number = :number);

-- name: child_groups
SELECT ${group_columns} FROM job_groups INDEXED BY groups_by_parent
WHERE batch_id = :id AND parent = :parent AND live = 1 AND id > :after ORDER BY id LIMIT :limit;

-- name: visible_batch
SELECT ${batch_columns} FROM batches b WHERE b.id = :id AND b.stage IN (1, 2);
