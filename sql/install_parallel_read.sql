-- Creates Sluice's parallel read functions. They work while the plugin thread_pool is installed.
-- Run it on each server. It stays out of the binary log, since a replica may lack the library.
SET @sluice_sql_log_bin = @@SESSION.sql_log_bin;
SET SESSION sql_log_bin = 0;
CREATE FUNCTION /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ parallel_count RETURNS INTEGER SONAME 'sluice.so';
CREATE FUNCTION /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ parallel_sum RETURNS STRING SONAME 'sluice.so';
CREATE FUNCTION /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ parallel_min RETURNS STRING SONAME 'sluice.so';
CREATE FUNCTION /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ parallel_max RETURNS STRING SONAME 'sluice.so';
SET SESSION sql_log_bin = @sluice_sql_log_bin;
