-- The locks as version 2 stores them. Never edit this file: later releases must go on reading it.
-- 'settle' last ran on 29 December 2029. The holder of 'sweep' died in the middle of a run.
-- 'report' is paused, 'moved' last ran under another trigger, and 'backfill' has had its single run.
CREATE SCHEMA nestjs_async;

CREATE TABLE nestjs_async.migrations (
  component text NOT NULL,
  version integer NOT NULL,
  compatible_from integer NOT NULL DEFAULT 1,
  applied_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (component, version)
);

CREATE TABLE nestjs_async.locks (
  job text PRIMARY KEY,
  token bigint NOT NULL,
  tick timestamptz NOT NULL,
  lease_end timestamptz NOT NULL,
  holder text,
  trigger text,
  paused boolean NOT NULL DEFAULT false
);

INSERT INTO nestjs_async.migrations VALUES
  ('locks', 1, 1, '2029-12-01 00:00:00+00'),
  ('locks', 2, 1, '2029-12-01 00:00:00+00');

INSERT INTO nestjs_async.locks VALUES
  ('settle', 1893207600004, '2029-12-29 03:00:00+00', '2029-12-29 03:04:10.512+00', NULL, 'cron UTC 0 0 3 * * *', false),
  ('sweep', 1893455995000, '2029-12-31 23:59:55+00', '2030-01-01 00:00:15+00', '0b6c5f0e-6d0b-4a49-9d3c-3f4f3c1d7a52', 'fixedDelay', false),
  ('report', 0, '1970-01-01 00:00:00+00', '1970-01-01 00:00:00+00', NULL, NULL, true),
  ('moved', 1893380400003, '2029-12-31 03:00:00+00', '2029-12-31 03:00:01+00', NULL, 'cron UTC 0 0 3 * * *', false),
  ('backfill', 1893207600000, '2029-12-29 03:00:00+00', '2029-12-29 03:00:02+00', NULL, 'once', false);
