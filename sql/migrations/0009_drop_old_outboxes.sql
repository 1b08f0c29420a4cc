-- 0006 has copied their rows. Dropping them there would break a second run of that file.
DROP TABLE IF EXISTS callbacks;
DROP TABLE IF EXISTS notifications;
