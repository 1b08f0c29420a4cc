-- Users, pools, the freeze, and tokens.

-- name: settings_of_kind
SELECT name, body FROM settings WHERE kind = :kind ORDER BY name;

-- name: setting_exists
SELECT 1 FROM settings WHERE kind = :kind AND name = :name;

-- name: put_setting
INSERT INTO settings (kind, name, body) VALUES (:kind, :name, :body)
ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body;

-- name: name_cluster
INSERT OR IGNORE INTO settings VALUES ('cluster', 'id', :body);

-- name: delete_setting
DELETE FROM settings WHERE kind = :kind AND name = :name;

-- name: instance_sizes
SELECT pool, cpu, memory, gpus FROM instance_sizes;

-- name: delete_instance_sizes
DELETE FROM instance_sizes WHERE pool = :pool;

-- name: token
SELECT t.kind, t.owner, t.revoked_at, t.expires_at, t.role, s.body
FROM tokens t JOIN settings s ON s.kind = t.kind AND s.name = t.owner WHERE t.digest = :digest;

-- name: owner_of_attempt
SELECT b.user_name, b.project, s.body FROM attempts a
JOIN batches b ON b.id = :batch JOIN settings s ON s.kind = 'user' AND s.name = b.user_name
WHERE a.job = :job AND a.number = :attempt AND a.finished_at IS NULL;

-- name: tokens_of
SELECT id, label, created_at, expires_at FROM tokens
WHERE kind = :kind AND owner = :owner AND revoked_at IS NULL
    AND (expires_at IS NULL OR expires_at > :now)
ORDER BY created_at, id;

-- name: token_exists
SELECT 1 FROM tokens WHERE digest = :digest;

-- name: settings_of
SELECT body FROM settings WHERE kind = :kind AND name = :name;

-- name: add_token
INSERT INTO tokens (digest, id, kind, owner, role, label, created_at, expires_at, maker)
VALUES (:digest, :id, :kind, :owner, :role, :label, :now, :expires_at, :maker);

-- name: digests_of_token
SELECT digest FROM tokens WHERE kind = :kind AND owner = :owner AND id = :id;

-- name: tokens_made_with
SELECT digest, id, kind, revoked_at FROM tokens WHERE maker IN :ids;

-- name: revoke_by_digest
UPDATE tokens SET revoked_at = :now WHERE digest IN :ids AND revoked_at IS NULL;

-- name: count_tokens_made_for_others
SELECT COUNT(*) FROM tokens m JOIN tokens t ON t.maker = m.digest
WHERE m.kind = 'user' AND m.owner = :user AND t.revoked_at IS NULL
    AND (t.kind <> 'user' OR t.owner <> :user) AND (t.expires_at IS NULL OR t.expires_at > :now);

-- name: revoke_tokens
-- All of the owner's when no id is given.
UPDATE tokens SET revoked_at = :now
WHERE kind = :kind AND owner = :owner AND revoked_at IS NULL AND (:id IS NULL OR id = :id);

-- name: delete_replaced_tokens
DELETE FROM tokens WHERE role = :role AND digest <> :digest AND revoked_at IS NULL;

-- name: delete_recent_usage
DELETE FROM recent_usage
WHERE :name = CASE :kind WHEN 'pool' THEN pool WHEN 'project' THEN project ELSE user_name END;

-- name: all_secrets
SELECT user_name, name, sealed FROM secrets;

-- name: secrets_of
SELECT name, changed_at FROM secrets WHERE user_name = :user ORDER BY name;

-- name: put_secret
INSERT INTO secrets (user_name, name, sealed, changed_at) VALUES (:user, :name, :sealed, :now)
ON CONFLICT (user_name, name) DO UPDATE SET sealed = excluded.sealed,
    changed_at = excluded.changed_at;

-- name: delete_secrets
-- All of the user's when no name is given.
DELETE FROM secrets WHERE user_name = :user AND (:name IS NULL OR name = :name);

-- name: end_session
INSERT OR IGNORE INTO ended_sessions (digest, ends_at) VALUES (:digest, :ends_at);

-- name: ended_session
SELECT 1 FROM ended_sessions WHERE digest = :digest;

-- name: trends
SELECT body FROM trends WHERE pool = :pool AND span = :span;

-- name: put_trends
INSERT INTO trends (pool, span, slot, body) VALUES :rows
ON CONFLICT (pool, span, slot) DO UPDATE SET body = excluded.body;

-- name: delete_trends
DELETE FROM trends WHERE pool = :pool;

-- name: own_instance
SELECT 1 FROM instances WHERE name = :name AND origin IS NOT NULL AND inherited = 0;

-- name: inherit_instances
UPDATE instances SET inherited = 1 WHERE origin IS NOT NULL AND state <> 'Gone';

-- name: claim_instance
UPDATE instances SET inherited = 0 WHERE name = :name;

-- name: mysql_place
SELECT @@hostname AS host, @@port AS port, DATABASE() AS name;
