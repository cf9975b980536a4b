// Stored format 3. Every key of ours starts with `<prefix>::`, and BullMQ's with `<prefix>:<queue>:`.
//
//   meta                          string  the number of the format
//   state                         hash    the clock's offset, counters, and the controls' version
//   job:<id>                      hash    `record`, and the JSON of call, progress, result, error, attempts
//   aliases, aliases:<id>         hash, set   the ids of dropped duplicates
//
// For claiming. A <kind> is the JSON of a job's queue, name, setup, limits and classes.
//   ready-jobs:<kind>             zset    due jobs, by priority and then by when they became due
//   blocked-jobs:<kind>           zset    likewise, those that wait for an earlier job of their key
//   delayed-jobs:<kind>           zset    by when they are due
//   due-kinds:<queue>, due-queues set     where there are due jobs
//   delayed-kinds                 zset    by when their first job is due
//   prioritized:<queue>           zset    the due jobs that have a priority, by when they became due
//   dedupe, stopping:<key>        hash, set   who holds a dedupe key: unfinished, and cancelled but not ended
//   debounce:<key>                list    the jobs that hold a debounce key
//   limits, holders:<limit>, rates        what was declared, and its use
//   workers, heartbeats, claims:<worker>  hash, hash, set
//
// For reading. An index has ids by creation.
//   all:<state>, index:<state>:<queue>, named:<state>:<queue>:<name>, tag:<tag>, children:<id>
//   queues, names:<queue>, queues-of:<name>   set     which of those indexes there may be
//   dead, dead:<queue>, dead-groups           dead letters by when they failed, and their counts
//   outcomes:<minute>, outcome-minutes        what heartbeats have reported
//
// The rest.
//   declared, controls            hash    each queue's settings, and its pause and concurrency
//   expiring, expired, dead-expiry        zset    when jobs leave the indexes, and Redis
//   entries:<id>, entry-order:<id>, signals:<id>, signal-keys:<id>, groups:<id>, child-ids:<id>
//   schedules, schedule-keys, schedule-tag:<tag>, schedule-times
//   changed, mirroring            the jobs whose BullMQ job is out of date, and the batch in hand

export const FORMAT = '3';

/** No script handles more jobs than this, so none keeps Redis busy for long. */
export const BATCH = 500;

/** The input, the clock, and small helpers. */
export const PRELUDE = /* lua */ `
local call = redis.call
local base, scriptName = KEYS[1], ARGV[1]
local BATCH = ${BATCH}

-- A full Redis refuses a script's first write if that can take memory, and none of its later ones.
-- So this tells whether it is full, and then the DEL lets the script go on. Neither changes a key.
local probe = redis.pcall('SET', KEYS[2], '', 'XX')
local isFull = type(probe) == 'table' and probe.err ~= nil
if isFull and not probe.err:find('OOM') then return probe end
if isFull then call('DEL', KEYS[2]) end

local state = call('HMGET', base .. 'state', 'format', 'offset', 'stamp', 'changes', 'controls')
if state[1] ~= '${FORMAT}' and scriptName ~= 'migrate' then return '{"needsMigration":true}' end
local input = cjson.decode(ARGV[2])

local time = call('TIME')
local realNow = time[1] * 1000 + math.floor(time[2] / 1000)
-- Jobs, schedules and limits become due by "now", which tests can fast-forward. History and
-- heartbeats keep to the real time.
local offset = tonumber(state[2]) or 0
local now = realNow + offset

-- The clock is rounded down, so a delay gets a millisecond more.
local function after(delay) return delay > 0 and now + math.ceil(delay) + 1 or now end

-- A stamp is a time in microseconds that no other has, so it gives both age and order.
-- It is text, because cjson keeps only 14 digits of a number.
local STAMP_LENGTH = 16
local lastStamp
local function stamp()
  lastStamp = math.max((lastStamp or tonumber(state[3]) or 0) + 1, realNow * 1000)
  return string.format('%.0f', lastStamp)
end

local function firstScore(key)
  return tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

local function upTo(key, score, limit)
  return call('ZRANGEBYSCORE', key, '-inf', score, 'LIMIT', 0, limit)
end

local function readJson(hash, field)
  local json = call('HGET', base .. hash, field)
  return json and cjson.decode(json) or nil
end

-- The bytes that are used, maxmemory, and whether Redis evicts keys. Nothing with no limit, or no INFO.
local function memoryUse()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return nil end
  local function read(field) return tonumber(info:match('\\n' .. field .. ':(%d+)')) or 0 end
  if read('maxmemory') == 0 then return nil end
  local used = read('used_memory') - read('mem_not_counted_for_evict')
  return used, read('maxmemory'), not info:find('maxmemory_policy:noeviction', 1, true)
end

local function controlsOf(queue) return readJson('controls', queue) or {} end

-- Lua can pass only a few thousand arguments at once.
local function callWithAll(command, key, values, flag)
  for first = 1, #values, 2000 do
    local last = math.min(first + 1999, #values)
    if flag then
      call(command, key, flag, unpack(values, first, last))
    else
      call(command, key, unpack(values, first, last))
    end
  end
end

local function append(list, first, second)
  list[#list + 1] = first
  list[#list + 1] = second
end

-- For a write that the script does not read back. Those to one key become one command at its end.
local deferred = { SREM = {}, ZADD = {} }
local function defer(command, name, first, second)
  deferred[command][name] = deferred[command][name] or {}
  append(deferred[command][name], first, second)
end

local function writeDeferred()
  for command, writes in pairs(deferred) do
    for name, values in pairs(writes) do callWithAll(command, base .. name, values) end
  end
end

local published = {}
local function publish(channel, message)
  if published[channel .. message] then return end
  published[channel .. message] = true
  -- Listeners also poll, so a user who may not publish loses only speed.
  redis.pcall('PUBLISH', base .. channel, message)
end
`;
