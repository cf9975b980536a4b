-- The locks as version 1 stored them. Never edit this file: later releases must go on reading it.
-- 'settle' last ran on 29 December 2029. The holder of 'sweep' died in the middle of a run.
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
  lease_end timestamptz NOT NULL
);

INSERT INTO nestjs_async.migrations VALUES ('locks', 1, 1, '2029-12-01 00:00:00+00');

INSERT INTO nestjs_async.locks VALUES
  ('settle', 1893207600004, '2029-12-29 03:00:00+00', '2029-12-29 03:04:10.512+00'),
  ('sweep', 1893455995000, '2029-12-31 23:59:55+00', '2030-01-01 00:00:15+00');
