-- Seals the credentials that earlier releases stored as text: see server/sealing.py.

-- name: specs_to_seal
SELECT id, LENGTH(spec) AS size FROM jobs
WHERE id > :after AND INSTR(spec, '"exported"') > 0 ORDER BY id LIMIT :limit;

-- name: seal_spec
UPDATE jobs SET spec = :value WHERE id = :key;

-- name: notify_to_seal
SELECT id, notify FROM batches WHERE id > :after AND notify IS NOT NULL ORDER BY id LIMIT :limit;

-- name: seal_notify
UPDATE batches SET notify = :value WHERE id = :key;

-- name: callback_to_seal
SELECT id, callback FROM batches WHERE id > :after AND callback IS NOT NULL ORDER BY id LIMIT :limit;

-- name: seal_callback
UPDATE batches SET callback = :value WHERE id = :key;

-- name: group_callback_to_seal
SELECT id, callback FROM job_groups WHERE id > :after AND callback IS NOT NULL ORDER BY id LIMIT :limit;

-- name: seal_group_callback
UPDATE job_groups SET callback = :value WHERE id = :key;

-- name: request_to_seal
SELECT seq, body FROM requests WHERE seq > :after AND name = 'put_schedule' ORDER BY seq LIMIT :limit;

-- name: seal_request
UPDATE requests SET body = :value WHERE seq = :key;

-- name: outbox_to_seal
SELECT about, number, event, target FROM outbox WHERE INSTR(target, '://') > 0;

-- name: seal_outbox
UPDATE outbox SET target = :value WHERE about = :about AND number = :number AND event = :event;

-- name: seal_schedule
UPDATE schedules SET batch = :value WHERE user_name = :user AND name = :name;

-- name: uploads_to_seal
SELECT batch_id, number, chunk FROM upload_chunks WHERE chunk >= 0 AND INSTR(body, '"exported"') > 0;

-- name: command_line_to_seal
SELECT id, attributes FROM batches
WHERE id > :after AND INSTR(attributes, '--export') > 0 ORDER BY id LIMIT :limit;

-- name: seal_command_line
UPDATE batches SET attributes = :value WHERE id = :key;
