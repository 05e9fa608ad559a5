-- Drops Sluice's parallel read functions. The plugin stays installed.
-- Run it on each server. It stays out of the binary log, since a replica may lack the library.
SET @sluice_sql_log_bin = @@SESSION.sql_log_bin;
SET SESSION sql_log_bin = 0;
DROP FUNCTION IF EXISTS parallel_count;
DROP FUNCTION IF EXISTS parallel_sum;
DROP FUNCTION IF EXISTS parallel_min;
DROP FUNCTION IF EXISTS parallel_max;
SET SESSION sql_log_bin = @sluice_sql_log_bin;
