-- Written by deploy/after-restore.sql. What was due until then may have run in the lost deployment.
CREATE TABLE runner.restores (stop_time timestamptz PRIMARY KEY);
