-- The digest of the token with which this one was made, and with which it is revoked.
ALTER TABLE tokens ADD COLUMN maker VARCHAR(64);
CREATE INDEX tokens_by_maker ON tokens (maker);

-- It was live when the database was copied, restored or moved, and its worker has not dialled since.
ALTER TABLE instances ADD COLUMN inherited SMALLINT NOT NULL DEFAULT 0;

-- Only a server has the key, so the next one that leads seals what is stored, and removes this.
INSERT OR IGNORE INTO settings VALUES ('pending', 'sealing', 'true');

-- Users who have been deleted, and whom a sign-on must not bring back.
INSERT OR IGNORE INTO settings
SELECT DISTINCT 'deleted_user', owner, 'true' FROM tokens
WHERE kind = 'user' AND owner NOT IN (SELECT name FROM settings WHERE kind = 'user');
