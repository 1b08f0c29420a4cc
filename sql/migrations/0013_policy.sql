-- For the report: see `DayUsage` in model/records.py. db/migration_0013.py follows.
ALTER TABLE daily_usage ADD COLUMN n_starts BIGINT NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN wait_hours DOUBLE NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN measured_core_hours DOUBLE NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN used_core_hours DOUBLE NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN measured_gib_hours DOUBLE NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN peak_gib_hours DOUBLE NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN measured_gpu_hours DOUBLE NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN busy_gpu_hours DOUBLE NOT NULL DEFAULT 0;
ALTER TABLE daily_usage ADD COLUMN longest_wait_hours DOUBLE NOT NULL DEFAULT 0;
