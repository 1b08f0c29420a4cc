-- Moving a deleted user's or project's history aside: see db/former_names.py.

-- name: batches_of_user
SELECT id FROM batches WHERE user_name = :name LIMIT :limit;

-- name: rename_user_in_batches
UPDATE batches SET user_name = :new WHERE id IN :ids AND user_name = :name;

-- name: requests_of_user
SELECT seq FROM requests WHERE user_name = :name LIMIT :limit;

-- name: rename_user_in_requests
UPDATE requests SET user_name = :new, idempotency_key = NULL WHERE seq IN :ids AND user_name = :name;

-- name: days_of_user
SELECT day FROM daily_usage WHERE user_name = :name LIMIT :limit;

-- name: rename_user_in_usage
UPDATE daily_usage SET user_name = :new WHERE day IN :ids AND user_name = :name;

-- name: tokens_of_user
SELECT digest FROM tokens WHERE owner = :name AND kind = 'user' LIMIT :limit;

-- name: rename_user_in_tokens
UPDATE tokens SET owner = :new WHERE digest IN :ids AND owner = :name;

-- name: batches_of_project
SELECT id FROM batches WHERE project = :name LIMIT :limit;

-- name: rename_project_in_batches
UPDATE batches SET project = :new WHERE id IN :ids AND project = :name;

-- name: days_of_project
SELECT day FROM daily_usage WHERE project = :name LIMIT :limit;

-- name: rename_project_in_usage
UPDATE daily_usage SET project = :new WHERE day IN :ids AND project = :name;
