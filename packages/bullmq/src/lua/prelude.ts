// Every key of ours starts with `<prefix>::`. BullMQ's start with `<prefix>:<queue>:`.
//
//   job:<id>                   hash    `record`, and the JSON of call, progress, result, error, attempts
//   index:<state>:<queue>      zset    ids by creation
//   tag:<tag>                  zset    ids by creation
//   ready:<queue>              zset    waiting jobs that BullMQ will hand out, by when they became due
//   parked:<queue>             zset    waiting jobs that it will not (see `park`), likewise
//   lanes:<queue>, lane:…      set, zset    the parked jobs, by what they need in order to run
//   delayed, leases            zset    by when they end
//   expiring, expired          zset    finished jobs, by when they leave the indexes and Redis
//   dead:<queue>, dead-groups  zset, hash   dead letters by when they failed, and their counts
//   unsynced                   zset    jobs whose ticket may not match the record yet
//   dedupe, debounce:<key>     hash, list   the unfinished jobs that hold a key
//   aliases, aliases:<id>      hash, set    the ids of dropped duplicates
//   holders:<limit>, rates     set, hash    the use of concurrency and rate limits
//   queues, busy               set     every queue, and those that may have waiting jobs
//   controls, hour:<queue>     hash    pause and concurrency, and outcomes by minute
//   schedules, schedule-keys, schedule-times
//   meta                       hash    the clock's offset, the last stamp, the controls' version, the last poll

/** No script handles more jobs than this, so none keeps Redis busy for long. */
export const BATCH = 500;

/** What every script starts with: its input, the clock, and the reading and writing of records. */
export const PRELUDE = /* lua */ `
local call = redis.call
local base = KEYS[1]
local input = cjson.decode(ARGV[1])
local BATCH = ${BATCH}

local time = call('TIME')
local realNow = time[1] * 1000 + math.floor(time[2] / 1000)
local meta = call('HMGET', base .. 'meta', 'offset', 'stamp', 'controls')
-- Jobs, schedules and limits become due by "now", which tests can fast-forward. History and
-- leases keep to the real time.
local offset = tonumber(meta[1]) or 0
local now = realNow + offset

-- A stamp is a time in microseconds that no other has, so it gives both age and order.
-- It is text, because cjson keeps only 14 digits of a number.
local lastStamp
local function stamp()
  lastStamp = math.max((lastStamp or tonumber(meta[2]) or 0) + 1, realNow * 1000)
  return string.format('%.0f', lastStamp)
end
local STAMP_LENGTH = 16

local function jobKey(id) return base .. 'job:' .. id end
local function indexKey(state, queue) return base .. 'index:' .. state .. ':' .. queue end

local function load(id)
  local record = call('HGET', jobKey(id), 'record')
  return record and cjson.decode(record) or nil
end

local function resolve(id)
  local job = load(id)
  if job then return job end
  local target = call('HGET', base .. 'aliases', id)
  return target and load(target) or nil
end

-- Applies change to each job, and counts those for which it returns true.
local function changeEach(ids, change)
  local count = 0
  for _, id in ipairs(ids) do
    local job = resolve(id)
    if job and change(job) then count = count + 1 end
  end
  return count
end

local function save(job, ...)
  call('HSET', jobKey(job.id), 'record', cjson.encode(job), ...)
end

local function isFinished(job)
  return job.state == 'completed' or job.state == 'dead' or job.state == 'cancelled'
end

local function firstScore(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

local function upTo(key, score, limit)
  return call('ZRANGEBYSCORE', key, '-inf', score, 'LIMIT', 0, limit)
end

-- The first jobs of a set that are due by the given time, and whether there may be more.
-- A member ends with the job's id. One whose record someone has deleted must not stop the others.
local function dueJobs(name, by, idStart)
  local jobs, members = {}, upTo(base .. name, by, BATCH)
  for _, member in ipairs(members) do
    local job = load(member:sub(idStart or 1))
    if job then jobs[#jobs + 1] = job else call('ZREM', base .. name, member) end
  end
  return jobs, #members == BATCH
end

local function controlsOf(queue)
  return cjson.decode(call('HGET', base .. 'controls', queue) or '{}')
end

local published = {}
local function publish(message)
  if published[message] then return end
  published[message] = true
  -- Workers also poll, so a user who may not publish loses only speed.
  redis.pcall('PUBLISH', base .. 'news', message)
end

-- What the caller has to do in BullMQ afterwards.
local tickets = {}
`;

/** Runs `main`, which is the script's own part. */
export const EPILOGUE = /* lua */ `
local value = main()
if lastStamp then call('HSET', base .. 'meta', 'stamp', lastStamp) end
return cjson.encode({ value = value, tickets = tickets })
`;
