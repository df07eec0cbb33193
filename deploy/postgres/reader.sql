-- Run with psql 15 or later, as the role that owns the views, before `ebbtide init`.
\getenv password POSTGRES_READER_PASSWORD
CREATE ROLE ebbtide_reader LOGIN PASSWORD :'password';
ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO ebbtide_reader;
